#include "channel/budget.h"

#include <fcntl.h>
#include <sys/resource.h>

#include "base/clock.h"
#include "channel/settle.h"

enum {
    RESERVED_DESCRIPTORS = 16,
    URGENT_DESCRIPTORS = 4,
    COUNTED_DESCRIPTORS = 4096, /* At the start none is open above this. */
    FRUGAL_READ_BYTES = 4096,
};

struct latch budget_room_made, budget_connections_changed;

static _Atomic int64_t spare_descriptors;
static _Atomic size_t buffered_bytes;
static _Atomic uint64_t buffer_limit_bytes;

void budget_count_descriptors(void)
{
    struct rlimit limit = {0};
    getrlimit(RLIMIT_NOFILE, &limit);
    int64_t all = (int64_t)MIN(limit.rlim_cur, INT_MAX), unused = all;
    for (int fd = 0; fd < MIN(all, COUNTED_DESCRIPTORS); fd++)
        unused -= fcntl(fd, F_GETFD) >= 0;
    spare_descriptors += unused - MIN(RESERVED_DESCRIPTORS, unused / 2);
}

bool budget_has_descriptors(size_t count, bool urgent)
{
    return spare_descriptors + (urgent ? URGENT_DESCRIPTORS : 0) >= (int64_t)count;
}

void budget_take_descriptors(size_t count)
{
    spare_descriptors -= (int64_t)count;
}

void budget_return_descriptors(size_t count)
{
    spare_descriptors += (int64_t)count;
    latch_trip(&budget_room_made);
}

void budget_set_buffer_limit(uint64_t limit_bytes)
{
    buffer_limit_bytes = limit_bytes;
}

size_t budget_buffered_bytes(void)
{
    return buffered_bytes;
}

size_t budget_read_size(void)
{
    return buffered_bytes > buffer_limit_bytes / 2 ? FRUGAL_READ_BYTES : WORKER_READ_BYTES;
}

static void set_holding(struct channel *channel, size_t bytes)
{
    size_t change = bytes - channel->buffered_bytes; /* Wraps to a subtraction. */
    channel->buffered_bytes = bytes;
    channel->share->worker->buffered_bytes += change;
    buffered_bytes += change;
}

/* If the total is past the limit, then at least one worker is past its even share of it. */
static bool must_shed(const struct worker *worker)
{
    uint64_t limit_bytes = buffer_limit_bytes;
    return buffered_bytes > limit_bytes &&
           worker->buffered_bytes > limit_bytes / workers.group.count;
}

static void shed(struct worker *worker)
{
    for (struct list *link; must_shed(worker) && (link = list_pop(&worker->holders));) {
        struct channel *channel = CONTAINER_OF(link, struct channel, in_holders);
        if (channel->move == CHANNEL_FROZEN)
            continue;
        set_holding(channel, 0);
        channel_warn(channel, "all channels together hold more than max_buffered");
        settle_enforce_limit(channel, LULL_CLOSED_REFUSED);
    }
}

static void on_over_budget(struct bell *bell)
{
    shed(CONTAINER_OF(bell, struct worker, over_budget));
}

void budget_init_worker(struct worker *worker)
{
    list_init(&worker->holders);
    bell_init(&worker->over_budget, worker->loop, on_over_budget);
}

void budget_account(struct channel *channel)
{
    size_t bytes = (size_t)channel->input.capacity + channel->client.output.capacity +
                   (channel->far ? channel->far->output.capacity : 0);
    if (bytes == 0 && channel->buffered_bytes == 0)
        return;

    struct worker *worker = channel->share->worker;
    if (bytes == 0 || channel_moved_ms(channel) >= channel_now_ms(channel))
        list_remove(&channel->in_holders);
    if (bytes > 0 && list_is_empty(&channel->in_holders))
        list_append(&worker->holders, &channel->in_holders);
    bool grew = bytes > channel->buffered_bytes;
    set_holding(channel, bytes);

    if (grew && buffered_bytes > buffer_limit_bytes) {
        shed(worker);
        for (size_t i = 0; i < workers.group.count; i++)
            if (must_shed(&workers.each[i]))
                bell_ring(&workers.each[i].over_budget);
    }
}
