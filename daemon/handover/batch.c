#include "handover/batch.h"

#include <errno.h>
#include <stdio.h>
#include <unistd.h>

enum { ERRNO_MAX = 4095 };

const char *batch_protocol(const struct service_config *config, char text[BATCH_PROTOCOL_SIZE])
{
    bool prefixed = config->framing == FRAMING_LENGTH;
    if (!config_is_proxy(config))
        snprintf(text, BATCH_PROTOCOL_SIZE, "%.128s %d %d %d", config->module->name,
                 (int)config->framing, prefixed ? (int)config->length_bytes : 0,
                 prefixed ? (int)config->byte_order : 0);
    else
        snprintf(text, BATCH_PROTOCOL_SIZE, "proxy");
    return text;
}

static void put_stream(struct buffer *out, const struct saved_stream *stream)
{
    record_put_bytes(out, stream->output.data, stream->output.size);
    record_put_number(out, stream->received_bytes);
    record_put_number(out, stream->sent_bytes);
    record_put_number(out, stream->last_io_ms);
    record_put_number(out, (uint64_t)stream->error);
    record_put_number(out, stream->input_ended);
    record_put_number(out, stream->output_ended);
}

static void get_stream(struct record *record, struct saved_stream *stream)
{
    stream->output = record_get_bytes(record);
    stream->received_bytes = record_get_number(record, INT64_MAX);
    stream->sent_bytes = record_get_number(record, INT64_MAX);
    stream->last_io_ms = record_get_number(record, INT64_MAX);
    stream->error = (int)record_get_number(record, ERRNO_MAX);
    stream->input_ended = record_get_number(record, 1);
    stream->output_ended = record_get_number(record, 1);
    record->failed |= stream->output.size > 0 && (stream->output_ended || stream->error);
}

void batch_put_channel(struct buffer *out, const struct saved_channel *saved)
{
    record_put_text(out, saved->service);
    record_put_text(out, saved->protocol);
    endpoint_put(out, &saved->peer);
    record_put_number(out, saved->phase);
    record_put_number(out, saved->reason);
    record_put_number(out, saved->opened);
    record_put_number(out, saved->opened_ms);
    record_put_number(out, saved->handled_bytes);
    record_put_bytes(out, saved->input.data, saved->input.size);
    record_put_number(out, saved->stream_count);
    for (size_t i = 0; i < saved->stream_count; i++)
        put_stream(out, &saved->streams[i]);
    record_put_number(out, saved->replies_owed);
    record_put_number(out, saved->ending);
    record_put_number(out, saved->exchanged);
    record_put_number(out, saved->full);
    record_put_bytes(out, saved->state.data, saved->state.size);
}

static bool is_coherent(const struct saved_channel *saved)
{
    bool closing = saved->phase > CHANNEL_OPEN;
    return saved->stream_count >= 1 && closing == (saved->reason != 0) &&
           (closing || saved->opened == (saved->phase == CHANNEL_OPEN)) &&
           (saved->stream_count == 1 || saved->phase == CHANNEL_OPEN) &&
           saved->handled_bytes + saved->input.size <= saved->streams[0].received_bytes;
}

int batch_get_channel(struct bytes bytes, struct saved_channel *result)
{
    struct record record = {.rest = bytes};
    struct saved_channel saved = {0};
    record_get_text(&record, saved.service, sizeof saved.service);
    record_get_text(&record, saved.protocol, sizeof saved.protocol);
    saved.peer = endpoint_get(&record);
    saved.phase = (enum channel_phase)record_get_number(&record, CHANNEL_RESETTING);
    saved.reason = (enum lull_reason)record_get_number(&record, LULL_CLOSED_REFUSED);
    saved.opened = record_get_number(&record, 1);
    saved.opened_ms = record_get_number(&record, INT64_MAX);
    saved.handled_bytes = record_get_number(&record, INT64_MAX);
    saved.input = record_get_bytes(&record);
    saved.stream_count = (size_t)record_get_number(&record, COUNT_OF(saved.streams));
    for (size_t i = 0; i < saved.stream_count; i++)
        get_stream(&record, &saved.streams[i]);
    saved.replies_owed = (uint32_t)record_get_number(&record, UINT32_MAX);
    saved.ending = (enum lull_reason)record_get_number(&record, LULL_CLOSED_REFUSED);
    saved.exchanged = record_get_number(&record, 1);
    saved.full = record_get_number(&record, 1);
    saved.state = record_get_bytes(&record);

    if (record.failed || record.rest.size > 0 || !is_coherent(&saved))
        return -EBADMSG;
    *result = saved;
    return 0;
}

void batch_discard(struct batch *batch)
{
    for (size_t i = 0; i < batch->fd_count; i++)
        if (batch->fds[i] >= 0)
            close(batch->fds[i]);
    batch->fd_count = 0;
    buffer_free(&batch->records);
}
