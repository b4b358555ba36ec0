/*
 * Writes numbered lines unasked, one every 2 ms, in the way that a client's line names:
 *
 *   ref_post   from a thread, through lull_ref_post()
 *   post       from a thread, through lull_post()
 *   timer      from a repeating timer
 *
 * A line that cannot be written is skipped, so that a loss shows as a gap.
 */
#include "common.h"

enum { INTERVAL_MS = 2 };

struct push {
    lull_ref *ref;
    lull_loop *loop;
    long count;
};

static void write_next(lull_channel *channel, void *arg)
{
    struct push *push = arg;
    push->count++;
    if (channel)
        reply(channel, "%ld", push->count);
}

static void find_and_write_next(void *push)
{
    write_next(lull_ref_channel(((struct push *)push)->ref), push);
}

static void *push_by_ref_post(void *push)
{
    while (lull_ref_post(((struct push *)push)->ref, write_next, push) == 0)
        sleep_ms(INTERVAL_MS);
    return NULL;
}

static void *push_by_post(void *push)
{
    while (lull_post(((struct push *)push)->loop, find_and_write_next, push) == 0)
        sleep_ms(INTERVAL_MS);
    return NULL;
}

static void on_message(lull_channel *channel, const void *data, size_t size)
{
    struct command command = command_of(data, size);
    struct push *push = lull_loop_state(lull_channel_loop(channel));
    *push = (struct push){.ref = lull_ref_new(channel), .loop = lull_channel_loop(channel)};
    if (command_is(&command, "timer"))
        lull_schedule(push->loop, INTERVAL_MS, LULL_REPEAT, find_and_write_next, push);
    else
        start_thread(command_is(&command, "post") ? push_by_post : push_by_ref_post, push);
}

static int on_save(UNUSED lull_channel *channel)
{
    return 0;
}

static int on_restore(UNUSED lull_channel *channel, UNUSED const void *data, UNUSED size_t size)
{
    return 0;
}

const struct lull_module lull_module = {
    .version = LULL_VERSION,
    .name = "pusher",
    .flags = LULL_FRAMED,
    .loop_size = sizeof(struct push),
    .on_message = on_message,
    .on_save = on_save,
    .on_restore = on_restore,
};
