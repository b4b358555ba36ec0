/*
 * Whatever decodes from format 1 is well-formed format 2, and loses nothing on the way back. The
 * first byte picks the message.
 */
#include "handover/format1.h"

#include "fields.h"
#include "handover/batch.h"

/* Encodes `fields` into `records`, and decodes those into `again`. */
static void there_and_back(enum message message, struct bytes fields, struct buffer *records,
                           struct buffer *again)
{
    int encoded = format1_encode(message, fields, records);
    int decoded = format1_decode(message, bytes_of(records), again);
    assert(encoded == 0 && decoded == 0);
}

static void put_channel(struct buffer *out, const struct saved_channel *saved)
{
    size_t begun = field_begin(out, TAG_CHANNEL);
    batch_put_channel(out, saved);
    field_end(out, begun);
}

/* As in an upgrade from the first release, a rollback, and another upgrade. */
static void check_channel(struct bytes channel)
{
    struct saved_channel saved;
    assert(format_check(channel, &format1_known_tags) == 0);
    if (batch_get_channel(channel, &saved) < 0)
        return;
    struct buffer first = {0}, records = {0}, again = {0}, second = {0};
    put_channel(&first, &saved);
    there_and_back(MESSAGE_CHANNELS, bytes_of(&first), &records, &again);

    struct bytes rest = bytes_of(&again);
    bool is_one = take_next(&rest, TAG_CHANNEL, &channel) && rest.size == 0;
    int result = batch_get_channel(channel, &saved);
    assert(is_one && result == 0);
    put_channel(&second, &saved);
    assert(bytes_equal(bytes_of(&first), bytes_of(&second)));
    buffer_free(&first);
    buffer_free(&records);
    buffer_free(&again);
    buffer_free(&second);
}

/* Counters that this version does not have are dropped. */
static void check_counts(struct bytes first, struct bytes second)
{
    for (struct bytes a, b; take_next(&first, TAG_COUNTS, &a);) {
        bool found = take_next(&second, TAG_COUNTS, &b);
        assert(found);
        for (unsigned i = 0; i <= COUNTERS; i++) {
            unsigned tag = i < COUNTERS ? TAG_FIRST_COUNTER + i : TAG_NAME;
            struct bytes before, after;
            bool valid = find_bytes(a, tag, &before) && find_bytes(b, tag, &after);
            assert(valid && bytes_equal(before, after));
        }
    }
    assert(second.size == 0);
}

static void check_decoded(enum message message, struct bytes input, struct bytes fields)
{
    struct buffer records = {0}, again = {0};
    assert(expected_check(fields, 0) == 0);
    there_and_back(message, fields, &records, &again);
    if (message == MESSAGE_COUNTS)
        check_counts(fields, bytes_of(&again));
    else
        assert(bytes_equal(bytes_of(&again), fields));

    /* Format 1 has only one way to say these. */
    if (message >= MESSAGE_LISTENERS && message <= MESSAGE_OFFER)
        assert(bytes_equal(bytes_of(&records), input));
    for (struct bytes channel; take_next(&fields, TAG_CHANNEL, &channel);)
        check_channel(channel);
    buffer_free(&records);
    buffer_free(&again);
}

static void check(struct bytes input)
{
    enum message message = (enum message)(take_byte(&input) % (MESSAGE_LAST + 1));
    struct buffer fields = {0};
    int result = format1_decode(message, input, &fields);
    assert(result == -EBADMSG || (result == 0 && message <= MESSAGE_READY));
    if (result == 0)
        check_decoded(message, input, bytes_of(&fields));
    buffer_free(&fields);
}
