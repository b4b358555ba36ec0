/* Tries tasks, timers and offloaded work on request. Line framed; the lines are in `actions`. */
#include <stdatomic.h>

#include "common.h"

/* Carries a channel to a task, and holds it open meanwhile. */
struct errand {
    lull_ref *ref;
    lull_loop *loop;
    pthread_t loop_thread;
    bool worked_elsewhere;
    long number;
    int64_t timer;
};

static struct errand *begin_errand(lull_channel *channel, long number)
{
    struct errand *errand = malloc(sizeof *errand);
    if (!errand)
        abort();
    *errand = (struct errand){.ref = lull_ref_new(channel),
                              .loop = lull_channel_loop(channel),
                              .loop_thread = pthread_self(),
                              .number = number};
    lull_owe(channel);
    return errand;
}

static void end_errand(void *arg)
{
    struct errand *errand = arg;
    lull_channel *channel = lull_ref_channel(errand->ref);
    if (channel) {
        reply(channel, "done %ld%s", errand->number, errand->worked_elsewhere ? " elsewhere" : "");
        lull_repay(channel);
    }
    lull_ref_free(errand->ref);
    free(errand);
}

static void post(lull_channel *channel, long count)
{
    for (long i = 0; i < count; i++)
        lull_post(lull_channel_loop(channel), end_errand, begin_errand(channel, i));
    reply(channel, "posted");
}

static void fill_mailbox(lull_channel *channel, UNUSED long number)
{
    int result, taken = 0;
    while ((result = lull_post(lull_channel_loop(channel), do_nothing, NULL)) == 0)
        taken++;
    reply(channel, "%d %s", taken, outcome(result));
}

static void *sleep_and_post(void *arg)
{
    struct errand *errand = arg;
    sleep_ms(errand->number);
    lull_post(errand->loop, end_errand, errand);
    return NULL;
}

static void from_thread(lull_channel *channel, long ms)
{
    start_thread(sleep_and_post, begin_errand(channel, ms));
    reply(channel, "begun");
}

/* ---- Timers ---- */

static void after(lull_channel *channel, long ms)
{
    struct errand *errand = begin_errand(channel, ms);
    int64_t id = lull_schedule(errand->loop, (uint64_t)ms, LULL_RUN_AT_DRAIN, end_errand, errand);
    reply(channel, "%s", outcome(id));
    if (id < 0)
        end_errand(errand);
}

static void tick(void *arg)
{
    struct errand *errand = arg;
    reply(lull_ref_channel(errand->ref), "tick");
    if (--errand->number == 0 && lull_cancel(errand->loop, errand->timer) == 0)
        end_errand(errand);
}

static void ticks(lull_channel *channel, long count)
{
    struct errand *errand = begin_errand(channel, count);
    errand->timer = lull_schedule(errand->loop, 5, LULL_REPEAT, tick, errand);
}

/* Neither timer may ever run: one is cancelled here, and the other by the drain. */
static void cancel(lull_channel *channel, UNUSED long number)
{
    lull_loop *loop = lull_channel_loop(channel);
    int64_t id = lull_schedule(loop, 0, LULL_RUN_AT_DRAIN, hang, NULL);
    const char *once = outcome(lull_cancel(loop, id)), *twice = outcome(lull_cancel(loop, id));
    reply(channel, "%s %s %s", once, twice, outcome(lull_schedule(loop, 60000, 0, hang, NULL)));
}

/* ---- Offloaded work ---- */

static void work(void *arg)
{
    struct errand *errand = arg;
    errand->worked_elsewhere = !pthread_equal(errand->loop_thread, pthread_self());
    sleep_ms(errand->number);
}

static void offload(lull_channel *channel, long ms)
{
    struct errand *errand = begin_errand(channel, ms);
    reply(channel, "%s", outcome(lull_offload(errand->loop, work, end_errand, errand)));
}

static void on_done_for(lull_channel *channel, void *service)
{
    lull_log(service, LULL_INFO, "done for %s", channel ? "an open channel" : "nothing");
    if (channel)
        reply(channel, "done");
}

static void nap(UNUSED void *arg)
{
    sleep_ms(300);
}

static void offload_for(lull_channel *channel, UNUSED long number)
{
    reply(channel, "%s", outcome(lull_offload_for(channel, nap, on_done_for, service_of(channel))));
}

/* ---- A thread that posts numbered tasks to the first loop until one is refused ---- */

static atomic_long taken, ran, out_of_turn;
static atomic_bool posting;

static void numbered_task(void *number)
{
    out_of_turn += (long)number != ran++;
    usleep(200); /* Slower than the poster, so that the timeout finds some waiting. */
}

static void *post_numbers(void *loop)
{
    for (int result = 0; result != -ESHUTDOWN; usleep(20))
        taken += (result = lull_post(loop, numbered_task, number_as_arg(taken))) == 0;
    posting = false;
    return NULL;
}

static void give_account(void *service)
{
    while (posting)
        sleep_ms(1);
    lull_log(service, LULL_INFO, "numbered taken=%ld ran=%ld out_of_turn=%ld", (long)taken,
             (long)ran, (long)out_of_turn);
}

static void numbered(lull_channel *channel, UNUSED long number)
{
    posting = true;
    lull_process_hook(give_account, service_of(channel));
    start_thread(post_numbers, lull_service_loop(service_of(channel), 0));
    reply(channel, "begun");
}

static const struct action actions[] = {{"post", post},          {"fill", fill_mailbox},
                                        {"thread", from_thread}, {"after", after},
                                        {"ticks", ticks},        {"cancel", cancel},
                                        {"offload", offload},    {"offload_for", offload_for},
                                        {"numbered", numbered},  {0}};

static void on_message(lull_channel *channel, const void *data, size_t size)
{
    act_or_echo(actions, channel, data, size);
}

const struct lull_module lull_module = {
    .version = LULL_VERSION,
    .name = "tasks",
    .flags = LULL_FRAMED,
    .on_message = on_message,
};
