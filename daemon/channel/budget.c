#include "channel/budget.h"

#include "base/clock.h"
#include "channel/settle.h"

enum { STUCK_MS = 250 };

static _Atomic size_t buffered_bytes, spared_bytes;
static _Atomic uint64_t limit_bytes;

static uint64_t most_spared_bytes(void)
{
    return limit_bytes / 4 * 3;
}

void budget_set_limit(uint64_t bytes)
{
    limit_bytes = bytes;
    if (spared_bytes > most_spared_bytes())
        workers_wake_channels();
}

uint64_t budget_limit_bytes(void)
{
    return limit_bytes;
}

size_t budget_buffered_bytes(void)
{
    return buffered_bytes;
}

bool budget_is_short(void)
{
    return buffered_bytes > limit_bytes / 2;
}

size_t budget_read_size(void)
{
    return budget_is_short() ? BUDGET_FRUGAL_READ_BYTES : WORKER_READ_BYTES;
}

static struct channel *holder_of(struct list *link)
{
    return CONTAINER_OF(link, struct channel, in_holders);
}

static void publish_stalest(struct worker *worker)
{
    struct list *holders = &worker->holders;
    worker->stalled_since_ms =
        list_is_empty(holders) ? CLOCK_NEVER : channel_moved_ms(holder_of(holders->next));
}

static void set_holding(struct channel *channel, size_t bytes)
{
    size_t change = bytes - channel->buffered_bytes; /* Wraps to a subtraction. */
    channel->buffered_bytes = bytes;
    channel->share->worker->buffered_bytes += change;
    buffered_bytes += change;
}

static bool is_stuck(const struct worker *worker, uint64_t now_ms)
{
    return clock_span_ms(worker->loop->busy_since_ms, now_ms) > STUCK_MS;
}

/*
 * The worker with the channel that has been stalled longest; or NULL. A stuck worker cannot reset
 * its channels, so then another must, but only one that holds more than an even share of the limit.
 */
static struct worker *choose_worker(struct worker *self)
{
    uint64_t now_ms = clock_now_ms(), stuck_since_ms = CLOCK_NEVER;
    for (struct worker *worker = workers.each; worker < workers.each + workers.group.count;
         worker++)
        if (worker != self && is_stuck(worker, now_ms))
            stuck_since_ms = MIN(stuck_since_ms, worker->stalled_since_ms);

    struct worker *chosen = NULL;
    uint64_t chosen_since_ms = CLOCK_NEVER;
    for (size_t i = 0; i < workers.group.count; i++) {
        struct worker *worker = &workers.each[(self->index + i) % workers.group.count];
        uint64_t since_ms = worker->stalled_since_ms;
        if (since_ms < chosen_since_ms && (worker == self || !is_stuck(worker, now_ms)) &&
            (since_ms <= stuck_since_ms ||
             worker->buffered_bytes > limit_bytes / workers.group.count)) {
            chosen = worker;
            chosen_since_ms = since_ms;
        }
    }
    return chosen;
}

static void reset_stalest(struct worker *worker)
{
    struct channel *channel = holder_of(list_pop(&worker->holders));
    publish_stalest(worker);
    if (channel->move == CHANNEL_FROZEN)
        return;
    set_holding(channel, 0);
    channel_warn(channel, "all channels together hold more than max_buffered");
    settle_enforce_limit(channel, LULL_CLOSED_REFUSED);
}

/* Resets this worker's channels while the stalest is among them, and then passes the duty on. */
static void shed(struct worker *self)
{
    for (struct worker *worker; buffered_bytes > limit_bytes && (worker = choose_worker(self));) {
        if (worker != self) {
            bell_ring(&worker->over_budget);
            return;
        }
        reset_stalest(self);
    }
}

static void on_over_budget(struct bell *bell)
{
    shed(CONTAINER_OF(bell, struct worker, over_budget));
}

void budget_init_worker(struct worker *worker)
{
    list_init(&worker->holders);
    publish_stalest(worker);
    bell_init(&worker->over_budget, worker->loop, on_over_budget);
}

/* Whether it has moved a byte more recently than the holder behind it. */
static bool is_out_of_order(struct channel *channel)
{
    struct list *next = channel->in_holders.next;
    return next != &channel->share->worker->holders &&
           channel_moved_ms(channel) > channel_moved_ms(holder_of(next));
}

/* Before the channel's holding changes to `bytes`. */
static void decide_on_sparing(struct channel *channel, size_t bytes)
{
    if (channel->spared)
        spared_bytes -= channel->buffered_bytes;
    channel->spared = bytes > 0 && channel->throttled && channel->phase == CHANNEL_OPEN &&
                      !stream_has_output(&channel->client) &&
                      spared_bytes + bytes <= most_spared_bytes();
    if (channel->spared)
        spared_bytes += bytes;
}

void budget_account(struct channel *channel)
{
    size_t bytes = buffer_footprint(&channel->input) + buffer_footprint(&channel->client.output) +
                   (channel->far ? buffer_footprint(&channel->far->output) : 0);
    if (bytes == 0 && channel->buffered_bytes == 0)
        return;

    struct worker *worker = channel->share->worker;
    decide_on_sparing(channel, bytes);
    bool may_be_reset = bytes > 0 && !channel->spared;
    if (!may_be_reset || is_out_of_order(channel))
        list_remove(&channel->in_holders);
    if (may_be_reset && list_is_empty(&channel->in_holders))
        list_append(&worker->holders, &channel->in_holders);
    publish_stalest(worker);

    bool grew = bytes > channel->buffered_bytes;
    set_holding(channel, bytes);
    if (grew)
        shed(worker);
}
