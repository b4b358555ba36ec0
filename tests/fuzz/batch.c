/*
 * A saved channel that is accepted is coherent, and says the same once it has been written and read
 * again. An unknown field changes nothing if it is optional, and otherwise sets the channel aside.
 */
#include "handover/batch.h"

#include "fields.h"

static bool same_identity(const struct saved_channel *a, const struct saved_channel *b)
{
    return strcmp(a->service, b->service) == 0 && endpoint_equals(&a->peer, &b->peer) &&
           a->stream_count == b->stream_count;
}

static bool same_stream(const struct saved_stream *a, const struct saved_stream *b)
{
    return bytes_equal(a->output, b->output) && a->received_bytes == b->received_bytes &&
           a->sent_bytes == b->sent_bytes && a->last_io_ms == b->last_io_ms &&
           a->error == b->error && a->input_ended == b->input_ended &&
           a->output_ended == b->output_ended && bytes_equal(a->transport, b->transport);
}

static bool same_channel(const struct saved_channel *a, const struct saved_channel *b)
{
    return same_identity(a, b) && strcmp(a->signature, b->signature) == 0 && a->phase == b->phase &&
           a->reason == b->reason && a->opened == b->opened && a->opened_ms == b->opened_ms &&
           a->handled_bytes == b->handled_bytes && bytes_equal(a->input, b->input) &&
           same_stream(&a->streams[0], &b->streams[0]) &&
           same_stream(&a->streams[1], &b->streams[1]) && bytes_equal(a->handler, b->handler);
}

/* Writes it again, behind a field with that tag unless it is 0, and reads that. */
static void check_written_again(const struct saved_channel *saved, unsigned tag)
{
    struct buffer fields = {0};
    struct saved_channel again;
    if (tag)
        field_put_text(&fields, tag, "from a later release");
    batch_put_channel(&fields, saved);
    int result = batch_get_channel(bytes_of(&fields), &again);
    if (tag & FIELD_MUST_UNDERSTAND)
        assert(result == -ENOTSUP && same_identity(&again, saved));
    else
        assert(result == 0 && same_channel(&again, saved));
    buffer_free(&fields);
}

static void check(struct bytes input)
{
    struct saved_channel saved = {.stream_count = 0};
    int result = batch_get_channel(input, &saved);
    if (result == -EBADMSG) {
        assert(saved.stream_count == 0);
        return;
    }
    uint64_t sockets;
    bool counted = find_number(input, TAG_SOCKETS, BATCH_FDS_MAX, &sockets);
    assert(result == expected_check(input, 0) && counted && saved.stream_count == sockets);
    if (result == -ENOTSUP)
        return;
    assert(saved.stream_count == 1 || saved.stream_count == 2);
    assert(saved.phase < CHANNEL_ENDED && saved.reason < LULL_CLOSED_CUT);
    assert(saved.handled_bytes <= saved.streams[0].received_bytes);

    check_written_again(&saved, 0);
    check_written_again(&saved, TAG_UNASSIGNED);
    check_written_again(&saved, TAG_UNASSIGNED | FIELD_MUST_UNDERSTAND);

    result = batch_get_channel((struct bytes){input.data, input.size - 1}, &saved);
    assert(result == -EBADMSG);
}
