#include "handover/format1.h"

#include <errno.h>
#include <string.h>

#include "handover/batch.h"
#include "module/module_channel.h"
#include "protocol/last_speaker.h"
#include "proxy/proxy.h"
#include "proxy/upstream.h"
#include "service/saved.h"

enum { COUNTERS_MAX = 256 }; /* A reader skips those that it does not know. */

/* ---- One value. Its range is checked later, by the reader of format 2. ---- */

static void decode_number(struct record *in, struct buffer *out, unsigned tag)
{
    field_put_number(out, tag, record_get_number(in, UINT64_MAX));
}

static void decode_bytes(struct record *in, struct buffer *out, unsigned tag)
{
    field_put_bytes(out, tag, record_get_bytes(in));
}

static void encode_number(struct record *in, struct buffer *out, unsigned tag)
{
    record_put_number(out, field_get_number(in, tag, UINT64_MAX));
}

static void encode_bytes(struct record *in, struct buffer *out, unsigned tag)
{
    struct bytes bytes = field_get_bytes(in, tag);
    record_put_bytes(out, bytes.data, bytes.size);
}

/* ---- Channels ---- */

static bool is_proxy(struct bytes signature)
{
    return signature.size == strlen(PROXY_SIGNATURE) &&
           memcmp(signature.data, PROXY_SIGNATURE, signature.size) == 0;
}

static const unsigned channel_numbers[] = {TAG_PHASE, TAG_REASON, TAG_OPENED, TAG_OPENED_MS,
                                           TAG_HANDLED_BYTES};
static const unsigned stream_numbers[] = {TAG_RECEIVED_BYTES, TAG_SENT_BYTES,  TAG_LAST_IO_MS,
                                          TAG_ERROR,          TAG_INPUT_ENDED, TAG_OUTPUT_ENDED};

/* The proxy and the modules shared these five values, and each used some of them. */
static void decode_handler(struct record *in, struct buffer *out, bool proxied)
{
    uint64_t replies_owed = record_get_number(in, UINT32_MAX);
    uint64_t ending = record_get_number(in, LULL_CLOSED_REFUSED);
    uint64_t answered = record_get_number(in, 1);
    uint64_t full = record_get_number(in, 1);
    struct record state = {.rest = record_get_bytes(in)};
    size_t begun = field_begin(out, TAG_HANDLER);
    if (proxied) {
        field_put_number(out, TAG_CLIENT_SPOKE_LAST, replies_owed > 0);
        field_put_number(out, TAG_ANSWERED, answered);
        decode_bytes(&state, out, TAG_UPSTREAM_ADDRESS);
    } else {
        field_put_number(out, TAG_REPLIES_OWED, replies_owed);
        field_put_number(out, TAG_ENDING, ending);
        field_put_number(out, TAG_FULL, full);
        field_put_bytes(out, TAG_MODULE_STATE, state.rest);
    }
    field_end(out, begun);
}

static void encode_handler(struct record *in, struct buffer *out, bool proxied)
{
    encode_number(in, out, proxied ? TAG_CLIENT_SPOKE_LAST : TAG_REPLIES_OWED);
    encode_number(in, out, TAG_ENDING);
    encode_number(in, out, TAG_ANSWERED);
    encode_number(in, out, TAG_FULL);
    if (proxied && in->rest.size > 0) {
        size_t state = record_begin_bytes(out);
        encode_bytes(in, out, TAG_UPSTREAM_ADDRESS);
        record_end_bytes(out, state);
    } else {
        encode_bytes(in, out, TAG_MODULE_STATE);
    }
}

static void decode_channel(struct record *in, struct buffer *out)
{
    decode_bytes(in, out, TAG_CHANNEL_SERVICE);
    struct bytes signature = record_get_bytes(in);
    field_put_bytes(out, TAG_SIGNATURE, signature);
    union endpoint peer = endpoint_get(in);
    size_t begun = field_begin(out, TAG_PEER);
    endpoint_put(out, &peer);
    field_end(out, begun);
    for (size_t i = 0; i < COUNT_OF(channel_numbers); i++)
        decode_number(in, out, channel_numbers[i]);
    decode_bytes(in, out, TAG_INPUT);

    uint64_t streams = record_get_number(in, 2);
    field_put_number(out, TAG_SOCKETS, streams);
    while (streams-- > 0) {
        begun = field_begin(out, TAG_STREAM);
        decode_bytes(in, out, TAG_OUTPUT);
        for (size_t i = 0; i < COUNT_OF(stream_numbers); i++)
            decode_number(in, out, stream_numbers[i]);
        field_end(out, begun);
    }
    decode_handler(in, out, is_proxy(signature));
}

static void encode_channel(struct record *in, struct buffer *out)
{
    encode_bytes(in, out, TAG_CHANNEL_SERVICE);
    encode_bytes(in, out, TAG_SIGNATURE);
    struct bytes peer = field_get_bytes(in, TAG_PEER);
    buffer_append(out, peer.data, peer.size);
    for (size_t i = 0; i < COUNT_OF(channel_numbers); i++)
        encode_number(in, out, channel_numbers[i]);
    encode_bytes(in, out, TAG_INPUT);

    encode_number(in, out, TAG_SOCKETS);
    for (struct record rest = *in, stream; field_next(&rest, TAG_STREAM, &stream);) {
        encode_bytes(&stream, out, TAG_OUTPUT);
        for (size_t i = 0; i < COUNT_OF(stream_numbers); i++)
            encode_number(&stream, out, stream_numbers[i]);
    }
    struct record handler = {.rest = field_get_bytes(in, TAG_HANDLER)};
    encode_handler(&handler, out, is_proxy(field_get_bytes(in, TAG_SIGNATURE)));
}

/* A damaged channel becomes an empty one, which is refused. Those before it can still be taken. */
static void decode_channels(struct record *in, struct buffer *out)
{
    while (record_has_more(in)) {
        struct record channel = {.rest = record_get_bytes(in)};
        struct buffer fields = {0};
        decode_channel(&channel, &fields);
        size_t begun = field_begin(out, TAG_CHANNEL);
        if (!channel.failed && channel.rest.size == 0)
            buffer_append(out, buffer_data(&fields), buffer_size(&fields));
        field_end(out, begun);
        out->failed |= fields.failed;
        buffer_free(&fields);
    }
}

static void encode_channels(struct record *in, struct buffer *out)
{
    for (struct record channel; field_next(in, TAG_CHANNEL, &channel);) {
        size_t begun = record_begin_bytes(out);
        encode_channel(&channel, out);
        record_end_bytes(out, begun);
    }
}

/* ---- The other messages ---- */

static void decode_listeners(struct record *in, struct buffer *out)
{
    while (record_has_more(in)) {
        size_t begun = field_begin(out, TAG_LISTENER);
        decode_number(in, out, TAG_ACTIVATED);
        decode_bytes(in, out, TAG_NAME);
        field_end(out, begun);
    }
}

static void encode_listeners(struct record *in, struct buffer *out)
{
    for (struct record listener; field_next(in, TAG_LISTENER, &listener);) {
        encode_number(&listener, out, TAG_ACTIVATED);
        encode_bytes(&listener, out, TAG_NAME);
    }
}

/* Format 1 lists what is drained: a service's name, and then an upstream's address or nothing. */
static void decode_process_state(struct record *in, struct buffer *out)
{
    decode_number(in, out, TAG_PID);
    while (record_has_more(in)) {
        size_t service = field_begin(out, TAG_SERVICE);
        decode_bytes(in, out, TAG_SERVICE_NAME);
        struct bytes upstream = record_get_bytes(in);
        field_put_number(out, TAG_SERVICE_DRAINED, upstream.size == 0);
        size_t handler = field_begin(out, TAG_SERVICE_HANDLER);
        field_put_bytes(out, TAG_DRAINED_UPSTREAM, upstream);
        field_end(out, handler);
        field_end(out, service);
    }
}

static void encode_process_state(struct record *in, struct buffer *out)
{
    encode_number(in, out, TAG_PID);
    for (struct record service; field_next(in, TAG_SERVICE, &service);) {
        if (field_get_number(&service, TAG_SERVICE_DRAINED, 1)) {
            encode_bytes(&service, out, TAG_SERVICE_NAME);
            record_put_text(out, "");
        }
        struct record handler = {.rest = field_get_bytes(&service, TAG_SERVICE_HANDLER)};
        for (struct record upstream; field_next(&handler, TAG_DRAINED_UPSTREAM, &upstream);) {
            encode_bytes(&service, out, TAG_SERVICE_NAME);
            record_put_bytes(out, upstream.rest.data, upstream.rest.size);
        }
    }
}

static void decode_offer(struct record *in, struct buffer *out)
{
    decode_bytes(in, out, TAG_KEPT_LISTENERS);
    format_put_known_tags(out, &format1_known_tags);
    while (record_has_more(in)) {
        size_t begun = field_begin(out, TAG_OFFERED_SERVICE);
        decode_bytes(in, out, TAG_NAME);
        decode_bytes(in, out, TAG_OFFERED_SIGNATURE);
        field_end(out, begun);
    }
}

static void encode_offer(struct record *in, struct buffer *out)
{
    encode_bytes(in, out, TAG_KEPT_LISTENERS);
    for (struct record service; field_next(in, TAG_OFFERED_SERVICE, &service);) {
        encode_bytes(&service, out, TAG_NAME);
        encode_bytes(&service, out, TAG_OFFERED_SIGNATURE);
    }
}

static void decode_counts(struct record *in, struct buffer *out)
{
    while (record_has_more(in)) {
        size_t begun = field_begin(out, TAG_COUNTS);
        decode_bytes(in, out, TAG_NAME);
        for (unsigned i = 0, count = (unsigned)record_get_number(in, COUNTERS_MAX); i < count; i++)
            decode_number(in, out, TAG_FIRST_COUNTER + i);
        field_end(out, begun);
    }
}

static void encode_counts(struct record *in, struct buffer *out)
{
    for (struct record counts; field_next(in, TAG_COUNTS, &counts);) {
        encode_bytes(&counts, out, TAG_NAME);
        record_put_number(out, COUNTERS);
        for (unsigned i = 0; i < COUNTERS; i++)
            encode_number(&counts, out, TAG_FIRST_COUNTER + i);
    }
}

/* ---- Translating ---- */

typedef void translate_fn(struct record *in, struct buffer *out);

/* The messages that are not here have no records in format 1. */
static const struct {
    translate_fn *decode, *encode;
} translations[MESSAGE_READY + 1] = {
    [MESSAGE_LISTENERS] = {decode_listeners, encode_listeners},
    [MESSAGE_PROCESS_STATE] = {decode_process_state, encode_process_state},
    [MESSAGE_OFFER] = {decode_offer, encode_offer},
    [MESSAGE_CHANNELS] = {decode_channels, encode_channels},
    [MESSAGE_COUNTS] = {decode_counts, encode_counts},
};

static int translate(translate_fn *run, struct bytes bytes, struct buffer *out)
{
    struct record in = {.rest = bytes};
    if (run)
        run(&in, out);
    return in.failed ? -EBADMSG : out->failed ? -ENOMEM : 0;
}

int format1_decode(enum message message, struct bytes records, struct buffer *out)
{
    if (message > MESSAGE_READY)
        return -EBADMSG;
    return translate(translations[message].decode, records, out);
}

int format1_encode(enum message message, struct bytes fields, struct buffer *out)
{
    int result = message > MESSAGE_READY ? -ENOTSUP : format_check(fields, &format1_known_tags);
    return result < 0 ? result : translate(translations[message].encode, fields, out);
}
