/* How the bytes are split changes nothing, and each message survives being framed again. */
#include "protocol/framing.h"

#include <sys/param.h>

#include "fuzz.h"

static void check_framing_again(const struct framing *framing, struct bytes message)
{
    struct envelope envelope;
    int result = framing_envelope(framing, message, &envelope);
    assert(result == 0);

    struct buffer wire = {0};
    buffer_append(&wire, envelope.prefix, envelope.prefix_size);
    buffer_append(&wire, message.data, message.size);
    buffer_append(&wire, envelope.suffix.data, envelope.suffix.size);
    struct frame frame;
    enum frame_result found = framing_next(framing, bytes_of(&wire), &(size_t){0}, &frame);
    assert(found == FRAME_COMPLETE && frame.size == buffer_size(&wire));
    assert(bytes_equal(frame.message, message));
    buffer_free(&wire);
}

/* Reads `input` as it arrives, `step` bytes at a time. Returns why it could go no further. */
static enum frame_result read_stream(const struct framing *framing, struct bytes input, size_t step,
                                     struct buffer *messages)
{
    size_t used = 0, arrived = 0, scanned = 0;
    for (;;) {
        struct bytes held = {input.data + used, arrived - used};
        struct frame frame;
        enum frame_result result = framing_next(framing, held, &scanned, &frame);
        if (result == FRAME_COMPLETE) {
            assert(frame.size > frame.message.size && frame.size <= held.size);
            assert(frame.message.size <= (size_t)framing->max_message_bytes);
            check_framing_again(framing, frame.message);
            record_put_bytes(messages, frame.message.data, frame.message.size);
            used += frame.size;
            continue;
        }
        if (result != FRAME_INCOMPLETE || arrived == input.size)
            return result;
        assert(held.size <= (size_t)framing->max_message_bytes + sizeof "1073741824 ");
        arrived = MIN(arrived + step, input.size);
    }
}

static void check(struct bytes input)
{
    unsigned kind = take_byte(&input), limit = take_byte(&input), step = take_byte(&input);
    struct framing framing = {.type = FRAMING_LINE + kind % 3,
                              .length_bytes = 1 << kind / 3 % 3,
                              .byte_order = kind / 9 % 2,
                              .max_message_bytes = limit ? limit : 1 << 30};
    struct buffer at_once = {0}, in_pieces = {0};
    enum frame_result whole = read_stream(&framing, input, input.size, &at_once);
    enum frame_result split = read_stream(&framing, input, step + 1, &in_pieces);
    assert(whole == split && bytes_equal(bytes_of(&at_once), bytes_of(&in_pieces)));
    buffer_free(&at_once);
    buffer_free(&in_pieces);
}
