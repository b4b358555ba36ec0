/* A saved channel that is accepted is one that could have been saved, and in just this way. */
#include "handover/batch.h"

#include <errno.h>

#include "fuzz.h"

static void check(struct bytes input)
{
    struct saved_channel saved = {.stream_count = 0};
    int result = batch_get_channel(input, &saved);
    if (result < 0) {
        assert(result == -EBADMSG && saved.stream_count == 0);
        return;
    }
    assert(saved.stream_count == 1 || saved.stream_count == 2);
    assert(saved.phase < CHANNEL_ENDED && saved.reason < LULL_CLOSED_CUT);
    assert(saved.handled_bytes <= saved.streams[0].received_bytes);

    struct buffer again = {0};
    batch_put_channel(&again, &saved);
    assert(bytes_equal(bytes_of(&again), input));
    buffer_free(&again);

    result = batch_get_channel((struct bytes){input.data, input.size - 1}, &saved);
    assert(result == -EBADMSG);
}
