/*
 * Logs every callback, and tries the channel functions of lull.h on request. Line framed.
 * It says "goodbye" at the drain and "ended" at the end of input. Lines are in `actions`, below;
 * any other is echoed.
 */
#include <stdatomic.h>

#include "common.h"

enum { CHUNK_BYTES = 16 * 1024 };

struct service {
    atomic_long visits;
    lull_ref *_Atomic kept;
};

struct channel {
    long visits, stream_bytes;
};

static const char chunk[CHUNK_BYTES];

/* Counts this line in each of the three states. */
static void visit(lull_channel *channel, UNUSED long number)
{
    struct channel *own = lull_channel_state(channel);
    long *of_loop = lull_loop_state(lull_channel_loop(channel));
    struct service *service = lull_service_state(service_of(channel));
    reply(channel, "%ld %ld %ld", ++own->visits, ++*of_loop, ++service->visits);
}

static void peer(lull_channel *channel, UNUSED long number)
{
    char text[LULL_PEER_SIZE];
    reply(channel, "%s", lull_peer(channel, text));
}

/* Writes that many zeroes, and closes. */
static void close_after(lull_channel *channel, long size)
{
    for (; size > 0; size -= CHUNK_BYTES)
        lull_write(channel, chunk, CHUNK_BYTES);
    lull_close(channel);
    lull_close(channel);
    SAY(channel, "write after close: %s", outcome(lull_write(channel, "x", 1)));
}

static void abort_now(lull_channel *channel, UNUSED long number)
{
    lull_abort(channel);
    lull_abort(channel);
    SAY(channel, "write after abort: %s", outcome(lull_write(channel, "x", 1)));
}

/* Writes that many zeroes, heeding backpressure, and closes. */
static void stream(lull_channel *channel, long size)
{
    int result = 0;
    for (; size > 0 && result == 0; size -= CHUNK_BYTES)
        result = lull_write(channel, chunk, CHUNK_BYTES);
    ((struct channel *)lull_channel_state(channel))->stream_bytes = size;
    if (size <= 0)
        lull_close(channel);
    else
        SAY(channel, "full left=%ld", size);
}

static void overflow(lull_channel *channel, UNUSED long number)
{
    int result;
    while ((result = lull_write(channel, chunk, CHUNK_BYTES)) >= 0)
        continue;
    SAY(channel, "overflow: %s", outcome(result));
}

static void misuse(lull_channel *channel, UNUSED long number)
{
    const char *two_lines = outcome(lull_send(channel, "a\nb", 3));
    const char *repay = outcome(lull_repay(channel)), *save = outcome(lull_save(channel, "", 0));
    reply(channel, "%s %s %s %s", two_lines, repay, save, outcome(lull_write(channel, NULL, 0)));
}

/* "hold" pauses a channel, "owe" owes a reply on it, and both keep it for "poke". */
static void keep(lull_channel *channel, UNUSED long number)
{
    struct service *service = lull_service_state(service_of(channel));
    lull_ref_free(atomic_exchange(&service->kept, lull_ref_new(channel)));
    reply(channel, "kept");
}

static void hold(lull_channel *channel, long number)
{
    lull_pause(channel);
    lull_pause(channel);
    keep(channel, number);
}

static void owe(lull_channel *channel, long then_close)
{
    lull_owe(channel);
    keep(channel, 0);
    if (then_close)
        lull_close(channel);
}

static void on_poke(lull_channel *channel, void *service)
{
    lull_log(service, LULL_INFO, "poked %s", channel ? "an open channel" : "nothing");
    if (!channel)
        return;
    reply(channel, "poked");
    lull_resume(channel);
    lull_repay(channel);
}

/* Answers with what the kept reference gives here, and reaches its channel by a task. */
static void poke(lull_channel *channel, UNUSED long number)
{
    lull_ref *kept = ((struct service *)lull_service_state(service_of(channel)))->kept;
    const char *posted = outcome(lull_ref_post(kept, on_poke, service_of(channel)));
    reply(channel, "%s %s", lull_ref_channel(kept) ? "channel" : "null", posted);
}

static void never_called(UNUSED lull_channel *channel, UNUSED void *arg)
{
    abort();
}

static void *call_from_outside(void *channel)
{
    lull_loop *loop = lull_channel_loop(channel);
    const int64_t results[] = {lull_write(channel, "x", 1),
                               lull_send(channel, "x", 1),
                               lull_close(channel),
                               lull_abort(channel),
                               lull_pause(channel),
                               lull_resume(channel),
                               lull_owe(channel),
                               lull_repay(channel),
                               lull_save(channel, "x", 1),
                               lull_cancel(loop, 1),
                               lull_schedule(loop, 0, 0, hang, NULL),
                               lull_offload(loop, do_nothing, hang, NULL),
                               lull_offload_for(channel, do_nothing, never_called, NULL)};
    for (size_t i = 0; i < sizeof results / sizeof *results; i++)
        SAY(channel, "trespass %zu: %s", i, outcome(results[i]));
    return NULL;
}

/* Calls the functions that belong to the loop from another thread. */
static void trespass(lull_channel *channel, UNUSED long number)
{
    pthread_t thread;
    if (pthread_create(&thread, NULL, call_from_outside, channel) == 0)
        pthread_join(thread, NULL);
    reply(channel, "done");
}

static const struct action actions[] = {{"visit", visit},
                                        {"peer", peer},
                                        {"close", close_after},
                                        {"abort", abort_now},
                                        {"stream", stream},
                                        {"overflow", overflow},
                                        {"misuse", misuse},
                                        {"keep", keep},
                                        {"hold", hold},
                                        {"owe", owe},
                                        {"poke", poke},
                                        {"trespass", trespass},
                                        {0}};

static void on_message(lull_channel *channel, const void *data, size_t size)
{
    act_or_echo(actions, channel, data, size);
}

static int on_start(lull_service *service)
{
    lull_log(service, LULL_INFO, "on_start");
    return 0;
}

static void on_reload(lull_service *service)
{
    lull_log(service, LULL_INFO, "on_reload");
}

static void on_stop(lull_service *service)
{
    lull_ref_free(((struct service *)lull_service_state(service))->kept);
    lull_log(service, LULL_INFO, "on_stop");
}

static void on_loop_start(lull_loop *loop)
{
    lull_log(lull_loop_service(loop), LULL_INFO, "on_loop_start");
}

static void on_open(lull_channel *channel)
{
    SAY(channel, "on_open");
}

static void on_input_end(lull_channel *channel)
{
    SAY(channel, "on_input_end");
    reply(channel, "ended");
}

static void on_writable(lull_channel *channel)
{
    long size = ((struct channel *)lull_channel_state(channel))->stream_bytes;
    if (size > 0)
        stream(channel, size);
}

static void on_drain(lull_channel *channel)
{
    SAY(channel, "on_drain");
    reply(channel, "goodbye");
}

static void on_close(lull_channel *channel, enum lull_reason reason)
{
    static const char *const names[] = {"",      "peer",    "handler", "drain", "idle",
                                        "reset", "aborted", "refused", "cut",   "moved"};
    SAY(channel, "on_close %s, write: %s", names[reason], outcome(lull_write(channel, "x", 1)));
}

const struct lull_module lull_module = {
    .version = LULL_VERSION,
    .name = "probe",
    .flags = LULL_FRAMED,
    .service_size = sizeof(struct service),
    .loop_size = sizeof(long),
    .channel_size = sizeof(struct channel),
    .on_start = on_start,
    .on_reload = on_reload,
    .on_stop = on_stop,
    .on_loop_start = on_loop_start,
    .on_open = on_open,
    .on_message = on_message,
    .on_input_end = on_input_end,
    .on_writable = on_writable,
    .on_drain = on_drain,
    .on_close = on_close,
};
