#include "channel/budget.h"

#include "base/clock.h"
#include "channel/settle.h"

#define RANK_NEVER UINT64_MAX

enum { STUCK_MS = 250, SMALL_BYTES = 2 * BUDGET_FRUGAL_READ_BYTES };

/* One worker's part. Other workers read its atomic fields, and send `over_budget`. */
static struct account {
    _Alignas(64) struct heap holders; /* The channels that may be reset, by rank. */
    _Atomic size_t buffered_bytes;
    _Atomic uint64_t lowest_rank;
    struct async over_budget;
} accounts[WORKERS_MAX];

static _Atomic size_t buffered_bytes, spared_bytes[SPARED_COUNT];
static _Atomic uint64_t limit_bytes;
static _Atomic uint64_t within_limit_ms; /* When memory was last seen to be within the limit. */

/*
 * Spared channels may hold three quarters of the limit in all, and the small ones an eighth. The
 * last quarter is for the long messages that have a turn; see throttle.h.
 */
static bool has_room_to_spare(enum spared reason, size_t bytes)
{
    uint64_t small_bytes = spared_bytes[SPARED_SMALL];
    return spared_bytes[SPARED_WAITING] + small_bytes + bytes <= limit_bytes / 4 * 3 &&
           (reason != SPARED_SMALL || small_bytes + bytes <= limit_bytes / 8);
}

void budget_set_limit(uint64_t bytes)
{
    within_limit_ms = clock_now_ms();
    limit_bytes = bytes;
    if (!has_room_to_spare(SPARED_SMALL, 0))
        services_wake_channels();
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

/*
 * The lowest rank is reset first. A stalled channel's is the time of its last byte. One that has
 * just moved bytes and has more to move comes after all of those, and the larger before the
 * smaller.
 */
static uint64_t rank_of(const struct channel *channel)
{
    uint64_t last_io_ms = channel_last_io_ms(channel);
    bool busy = last_io_ms >= channel_now_ms(channel) && job_is_queued(&channel->job);
    return busy ? RANK_NEVER - channel->buffered_bytes : last_io_ms;
}

static struct account *account_of(const struct channel *channel)
{
    return &accounts[channel_worker(channel)->index];
}

static void set_rank(struct channel *channel, uint64_t rank)
{
    struct account *account = account_of(channel);
    struct heap *holders = &account->holders;
    if (heap_contains(holders, &channel->in_holders))
        heap_remove(holders, &channel->in_holders);
    if (rank != RANK_NEVER)
        heap_insert(holders, &channel->in_holders, rank);
    account->lowest_rank = holders->least ? holders->least->key : RANK_NEVER;
}

static void set_holding(struct channel *channel, size_t bytes)
{
    size_t change = bytes - channel->buffered_bytes; /* Wraps to a subtraction. */
    channel->buffered_bytes = bytes;
    account_of(channel)->buffered_bytes += change;
    buffered_bytes += change;
}

static bool is_stuck(const struct account *account, uint64_t now_ms)
{
    return clock_span_ms(account->over_budget.loop->busy_since_ms, now_ms) > STUCK_MS;
}

/*
 * The worker with the channel of lowest rank; or NULL. A stuck worker cannot reset its channels, so
 * then another must, but only one that holds more than an even share of the limit.
 */
static struct account *choose_worker(struct account *self)
{
    size_t count = workers.group.count;
    uint64_t now_ms = clock_now_ms(), stuck_rank = RANK_NEVER;
    for (struct account *other = accounts; other < accounts + count; other++)
        if (other != self && other->lowest_rank != RANK_NEVER && is_stuck(other, now_ms))
            stuck_rank =
                MIN(stuck_rank, MIN(other->lowest_rank, other->over_budget.loop->busy_since_ms));

    struct account *chosen = NULL;
    uint64_t chosen_rank = RANK_NEVER;
    for (size_t i = 0; i < count; i++) {
        struct account *account = &accounts[((size_t)(self - accounts) + i) % count];
        uint64_t rank = account->lowest_rank;
        if (rank < chosen_rank && (account == self || !is_stuck(account, now_ms)) &&
            (rank <= stuck_rank || account->buffered_bytes > limit_bytes / count)) {
            chosen = account;
            chosen_rank = rank;
        }
    }
    return chosen;
}

/*
 * When a peer last took output, according to the kernel: a peer can read a megabyte before its
 * socket turns writable. Progress after the limit was passed is ignored, since otherwise busy
 * readers could put off every reset for ever.
 */
static uint64_t delivered_ms(const struct channel *channel)
{
    uint64_t upstream_ms = channel->upstream ? stream_delivered_ms(channel->upstream) : 0;
    uint64_t client_ms = stream_delivered_ms(&channel->client), latest_ms = within_limit_ms;
    return MIN(MAX(client_ms, upstream_ms), latest_ms);
}

static void reset(struct channel *channel)
{
    set_rank(channel, RANK_NEVER);
    if (channel->move == CHANNEL_FROZEN)
        return;
    set_holding(channel, 0);
    channel_warn(channel, "all channels together hold more than max_buffered");
    settle_enforce_limit(channel, LULL_CLOSED_REFUSED);
}

/* Resets this worker's channels while one has the lowest rank, then asks the worker that has. */
static void shed(struct account *self)
{
    for (struct account *next; buffered_bytes > limit_bytes && (next = choose_worker(self));) {
        if (next != self) {
            async_send(&next->over_budget);
            return;
        }
        struct channel *first = CONTAINER_OF(self->holders.least, struct channel, in_holders);
        uint64_t rank = delivered_ms(first);
        if (rank > first->in_holders.key)
            set_rank(first, rank);
        else
            reset(first);
    }
}

static void on_over_budget(struct async *async)
{
    shed(CONTAINER_OF(async, struct account, over_budget));
}

void budget_init_worker(struct worker *worker)
{
    struct account *account = &accounts[worker->index];
    account->lowest_rank = RANK_NEVER;
    async_init(&account->over_budget, worker->loop, on_over_budget);
}

static size_t measure(const struct channel *channel, size_t (*size_of)(const struct buffer *))
{
    return size_of(&channel->input) + size_of(&channel->client.output) +
           stream_transport_bytes(&channel->client) +
           (channel->upstream ? size_of(&channel->upstream->output) : 0);
}

/*
 * While long messages pour in, a client that waits for a single round trip is the longest stalled.
 * If it holds little, a reset would also free little.
 */
static enum spared reason_to_spare(const struct channel *channel)
{
    if (channel->throttled && channel->phase == CHANNEL_OPEN &&
        !stream_has_output(&channel->client))
        return SPARED_WAITING;
    return measure(channel, buffer_size) <= SMALL_BYTES ? SPARED_SMALL : SPARED_NOT;
}

/* Before the channel's holding changes to `bytes`. */
static void decide_on_sparing(struct channel *channel, size_t bytes)
{
    if (channel->spared)
        spared_bytes[channel->spared] -= channel->buffered_bytes;
    enum spared reason = bytes > 0 ? reason_to_spare(channel) : SPARED_NOT;
    if (!has_room_to_spare(reason, bytes))
        reason = SPARED_NOT;
    channel->spared = reason;
    if (channel->spared)
        spared_bytes[channel->spared] += bytes;
}

void budget_account(struct channel *channel)
{
    size_t bytes = measure(channel, buffer_footprint);
    if (bytes == 0 && channel->buffered_bytes == 0)
        return;

    bool grew = bytes > channel->buffered_bytes;
    if (grew && buffered_bytes <= limit_bytes)
        within_limit_ms = clock_now_ms();
    decide_on_sparing(channel, bytes);
    set_holding(channel, bytes);
    set_rank(channel, bytes > 0 && !channel->spared ? rank_of(channel) : RANK_NEVER);
    if (grew)
        shed(account_of(channel));
}
