/* Any input is taken to its end, with bounded memory, and the same however it is split. */
#include "protocol/syslog.h"

#include <sys/param.h>

#include "fuzz.h"

static void read_stream(const struct framing *framing, struct bytes input, size_t step,
                        struct buffer *messages)
{
    size_t used = 0, arrived = 0, limit = (size_t)framing->max_message_bytes;
    struct lull_scan scan = {0};
    for (bool ended = false; used < input.size;) {
        struct bytes held = {input.data + used, arrived - used};
        struct frame frame;
        enum frame_result result = syslog_next(framing, held, ended, &scan, &frame);
        if (result == FRAME_INCOMPLETE) {
            assert(!ended && held.size <= limit + sizeof "999999999 \r\n");
            ended = arrived == input.size;
            arrived = MIN(arrived + step, input.size);
            scan.offset = step % 2 ? scan.offset : 0; /* As after a hand-over. */
            continue;
        }
        assert(result < FRAME_INCOMPLETE && frame.size > 0 && frame.size <= held.size);
        used += frame.size;
        if (result != FRAME_SKIPPED) {
            assert(frame.message.size > 0 && frame.message.size <= limit);
            record_put_number(messages, result);
            record_put_bytes(messages, frame.message.data, frame.message.size);
        }
    }
}

static void check(struct bytes input)
{
    unsigned limit = take_byte(&input), step = take_byte(&input);
    struct framing framing = {.max_message_bytes = limit ? limit : 1 << 30};
    struct buffer at_once = {0}, in_pieces = {0};
    read_stream(&framing, input, input.size, &at_once);
    read_stream(&framing, input, step + 1, &in_pieces);
    assert(bytes_equal(bytes_of(&at_once), bytes_of(&in_pieces)));
    buffer_free(&at_once);
    buffer_free(&in_pieces);
}
