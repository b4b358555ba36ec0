/*
 * The calls for one channel that lull.h has since version 2.
 *
 *   timer MS     sets the timer, which says "rang"
 *   water N      sets the high-water mark
 *   fill         writes until LULL_FULL, and logs what is unsent then
 *   last         closes last
 *   tls          answers with the server name and the protocol
 *   flood N      posts N tasks to its own loop, going on in on_room, and says "flooded" in the last
 *   watch        watches the FIFO "fifo" in the working directory, and passes on a byte for each
 * call unwatch connect PORT opens an outbound channel, which sends "hello", and "bye" as a drain
 * closes it
 */
#include <fcntl.h>

#include "common.h"

struct state {
    long tasks_left;
    int fifo;
    bool is_last, is_outbound;
};

static struct state *state_of(lull_channel *channel)
{
    return lull_channel_state(channel);
}

static void set_timer(lull_channel *channel, long ms)
{
    reply(channel, "%s", outcome(lull_set_timer(channel, (uint64_t)ms)));
}

static void on_timer(lull_channel *channel)
{
    reply(channel, "rang");
}

static void water(lull_channel *channel, long bytes)
{
    reply(channel, "%s", outcome(lull_set_high_water(channel, (size_t)bytes)));
}

static void fill(lull_channel *channel, UNUSED long number)
{
    static const char zeroes[10000];
    int result;
    while ((result = lull_write(channel, zeroes, sizeof zeroes)) == 0)
        continue;
    SAY(channel, "filled result=%s unsent=%lld", outcome(result), (long long)lull_unsent(channel));
}

static void last(lull_channel *channel, UNUSED long number)
{
    state_of(channel)->is_last = true;
    reply(channel, "%s", outcome(lull_set_closes_last(channel, true)));
}

static void tls(lull_channel *channel, UNUSED long number)
{
    const char *name = lull_tls(channel, LULL_TLS_SERVER_NAME);
    if (name)
        reply(channel, "%s/%s", name, lull_tls(channel, LULL_TLS_PROTOCOL));
    else
        reply(channel, "clear");
}

static void say_if_last(lull_channel *channel, void *tasks_left)
{
    if (channel && !tasks_left)
        reply(channel, "flooded");
}

static void on_room(lull_channel *channel)
{
    lull_ref *ref = lull_ref_new(channel);
    long *left = &state_of(channel)->tasks_left;
    while (*left > 0 && lull_ref_post(ref, say_if_last, number_as_arg(*left - 1)) == 0)
        --*left;
    lull_ref_free(ref);
}

static void flood(lull_channel *channel, long count)
{
    state_of(channel)->tasks_left = count;
    on_room(channel);
    reply(channel, "left %ld %s", state_of(channel)->tasks_left,
          outcome(lull_wait_for_room(lull_channel_loop(channel))));
}

static void on_fifo(int fd, unsigned events, void *channel)
{
    char byte;
    if (events == LULL_READABLE && read(fd, &byte, 1) == 1)
        lull_write(channel, &byte, 1);
}

static void watch(lull_channel *channel, UNUSED long number)
{
    int fd = state_of(channel)->fifo = open("fifo", O_RDWR | O_NONBLOCK | O_CLOEXEC);
    reply(channel, "%s",
          outcome(lull_watch(lull_channel_loop(channel), fd, LULL_READABLE, on_fifo, channel)));
}

static void unwatch(lull_channel *channel, UNUSED long number)
{
    int fd = state_of(channel)->fifo;
    reply(channel, "%s", outcome(lull_watch(lull_channel_loop(channel), fd, 0, NULL, NULL)));
}

static void connect_to(lull_channel *channel, long port)
{
    char address[32];
    lull_channel *outbound;
    snprintf(address, sizeof address, "127.0.0.1:%ld", port);
    int result = lull_connect(lull_channel_loop(channel), address, &outbound);
    if (result == 0) {
        state_of(outbound)->is_outbound = true;
        reply(outbound, "hello");
    }
    reply(channel, "%s", outcome(result));
}

static void on_message(lull_channel *channel, const void *data, size_t size)
{
    static const struct action actions[] = {{"timer", set_timer},
                                            {"water", water},
                                            {"fill", fill},
                                            {"last", last},
                                            {"tls", tls},
                                            {"flood", flood},
                                            {"watch", watch},
                                            {"unwatch", unwatch},
                                            {"connect", connect_to},
                                            {0}};
    act_or_echo(actions, channel, data, size);
}

static void on_closing(lull_channel *channel)
{
    if (state_of(channel)->is_last || state_of(channel)->is_outbound)
        reply(channel, "bye");
}

static void on_close(lull_channel *channel, UNUSED enum lull_reason reason)
{
    if (state_of(channel)->fifo)
        unwatch(channel, 0);
}

static int on_save(lull_channel *channel)
{
    return lull_save(channel, state_of(channel), sizeof(struct state));
}

static int on_restore(lull_channel *channel, const void *data, size_t size)
{
    memcpy(state_of(channel), data, size);
    return 0;
}

const struct lull_module lull_module = {
    .version = LULL_VERSION,
    .name = "toolkit",
    .flags = LULL_FRAMED,
    .channel_size = sizeof(struct state),
    .on_message = on_message,
    .on_timer = on_timer,
    .on_room = on_room,
    .on_closing = on_closing,
    .on_close = on_close,
    .on_save = on_save,
    .on_restore = on_restore,
};
