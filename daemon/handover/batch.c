#include "handover/batch.h"

#include <errno.h>
#include <unistd.h>

enum { ERRNO_MAX = 4095 };

static void put_stream(struct buffer *out, const struct saved_stream *stream)
{
    size_t begun = field_begin(out, TAG_STREAM);
    field_put_bytes(out, TAG_OUTPUT, stream->output);
    field_put_number(out, TAG_RECEIVED_BYTES, stream->received_bytes);
    field_put_number(out, TAG_SENT_BYTES, stream->sent_bytes);
    field_put_number(out, TAG_LAST_IO_MS, stream->last_io_ms);
    field_put_number(out, TAG_ERROR, (uint64_t)stream->error);
    field_put_number(out, TAG_INPUT_ENDED, stream->input_ended);
    field_put_number(out, TAG_OUTPUT_ENDED, stream->output_ended);
    field_put_bytes(out, TAG_TRANSPORT, stream->transport);
    field_end(out, begun);
}

/* Returns whether it is valid. */
static bool get_stream(struct record fields, struct saved_stream *stream)
{
    stream->output = field_get_bytes(&fields, TAG_OUTPUT);
    stream->received_bytes = field_get_number(&fields, TAG_RECEIVED_BYTES, INT64_MAX);
    stream->sent_bytes = field_get_number(&fields, TAG_SENT_BYTES, INT64_MAX);
    stream->last_io_ms = field_get_number(&fields, TAG_LAST_IO_MS, INT64_MAX);
    stream->error = (int)field_get_number(&fields, TAG_ERROR, ERRNO_MAX);
    stream->input_ended = field_get_number(&fields, TAG_INPUT_ENDED, 1);
    stream->output_ended = field_get_number(&fields, TAG_OUTPUT_ENDED, 1);
    stream->transport = field_get_bytes(&fields, TAG_TRANSPORT);
    return !fields.failed && (stream->output.size == 0 || !(stream->output_ended || stream->error));
}

void batch_put_channel(struct buffer *out, const struct saved_channel *saved)
{
    field_put_text(out, TAG_CHANNEL_SERVICE, saved->service);
    field_put_text(out, TAG_SIGNATURE, saved->signature);
    field_put_number(out, TAG_SOCKETS, saved->stream_count);
    size_t peer = field_begin(out, TAG_PEER);
    endpoint_put(out, &saved->peer);
    field_end(out, peer);
    field_put_number(out, TAG_UNIX_PEER, saved->peer.any.sa_family == AF_UNIX);
    field_put_number(out, TAG_LOOP, saved->loop);
    field_put_number(out, TAG_PHASE, saved->phase);
    field_put_number(out, TAG_REASON, saved->reason);
    field_put_number(out, TAG_OPENED, saved->opened);
    field_put_number(out, TAG_OPENED_MS, saved->opened_ms);
    field_put_number(out, TAG_HANDLED_BYTES, saved->handled_bytes);
    field_put_bytes(out, TAG_INPUT, saved->input);
    for (size_t i = 0; i < saved->stream_count; i++)
        put_stream(out, &saved->streams[i]);
    field_put_bytes(out, TAG_HANDLER, saved->handler);
}

/* Every version must be able to read this much, to skip the channel's sockets and report it. */
static bool get_identity(struct record fields, struct saved_channel *saved)
{
    struct record peer = {.rest = field_get_bytes(&fields, TAG_PEER)};
    saved->peer = endpoint_get(&peer);
    if (field_get_number(&fields, TAG_UNIX_PEER, 1))
        saved->peer = endpoint_make_unix();
    field_get_text(&fields, TAG_CHANNEL_SERVICE, saved->service, sizeof saved->service);
    saved->stream_count = (size_t)field_get_number(&fields, TAG_SOCKETS, BATCH_FDS_MAX);
    return !fields.failed && !peer.failed && peer.rest.size == 0;
}

static bool get_state(struct record fields, struct saved_channel *saved)
{
    field_get_text(&fields, TAG_SIGNATURE, saved->signature, sizeof saved->signature);
    saved->loop = (size_t)field_get_number(&fields, TAG_LOOP, UINT32_MAX);
    saved->phase = (enum channel_phase)field_get_number(&fields, TAG_PHASE, CHANNEL_RESETTING);
    saved->reason = (enum lull_reason)field_get_number(&fields, TAG_REASON, LULL_CLOSED_REFUSED);
    saved->opened = field_get_number(&fields, TAG_OPENED, 1);
    saved->opened_ms = field_get_number(&fields, TAG_OPENED_MS, INT64_MAX);
    saved->handled_bytes = field_get_number(&fields, TAG_HANDLED_BYTES, INT64_MAX);
    saved->input = field_get_bytes(&fields, TAG_INPUT);
    saved->handler = field_get_bytes(&fields, TAG_HANDLER);
    size_t count = 0;
    for (struct record stream; field_next(&fields, TAG_STREAM, &stream); count++)
        if (count == COUNT_OF(saved->streams) || !get_stream(stream, &saved->streams[count]))
            return false;
    return !fields.failed && count == saved->stream_count;
}

static bool is_coherent(const struct saved_channel *saved)
{
    bool closing = saved->phase > CHANNEL_OPEN;
    return saved->stream_count >= 1 && closing == (saved->reason != 0) &&
           (closing || saved->opened == (saved->phase == CHANNEL_OPEN)) &&
           (saved->stream_count == 1 || saved->phase == CHANNEL_OPEN) &&
           saved->handled_bytes + saved->input.size <= saved->streams[0].received_bytes;
}

int batch_get_channel(struct bytes fields, struct saved_channel *result)
{
    struct record record = {.rest = fields};
    struct saved_channel saved = {0};
    int known = format_check(fields, &format_known_tags);
    if (known == -EBADMSG || !get_identity(record, &saved) ||
        (known == 0 && !(get_state(record, &saved) && is_coherent(&saved))))
        return -EBADMSG;
    *result = saved;
    return known;
}

void batch_discard(struct batch *batch)
{
    for (size_t i = 0; i < batch->fd_count; i++)
        if (batch->fds[i] >= 0)
            close(batch->fds[i]);
    batch->fd_count = 0;
    buffer_free(&batch->records);
}
