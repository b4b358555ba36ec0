#include "proxy/hold.h"

#include <errno.h>
#include <stdlib.h>

#include "proxy/choose.h"
#include "proxy/settings.h"
#include "proxy/upstream.h"

enum {
    POLL_MS = 25,
    RELEASE_TICK_MS = 10,
    FIRST_BATCH = 4,     /* For all the workers together. It grows by one for every two ticks. */
    CONNECTING_MAX = 64, /* Likewise. A full backlog then holds the rest back. */
    ORDER_BITS = 16,     /* Of a key, below the time, for those that came in one millisecond. */
};

/* It exists only while it has clients. */
struct queue {
    struct job job;
    struct timer timer;
    struct service_worker *service_worker;
    struct heap waiting;
    uint16_t entered;
    size_t connecting;
    size_t ticks;  /* Since the release began. */
    size_t credit; /* In clients, times the number of workers. */
};

static struct reactor *reactor_of(const struct service_worker *service_worker)
{
    return &service_worker->worker->loop->reactor;
}

/* The time does not run while an upstream is still draining, since it cannot be restarted yet. */
static bool is_overdue(const struct service_worker *service_worker, uint64_t since_ms)
{
    uint64_t paused_ms = pool_of(service_worker->service)->hold_paused_ms;
    uint64_t timeout_ms = (uint64_t)proxy_settings_of(service_worker->config)->hold_timeout_ms;
    return reactor_of(service_worker)->now_ms >= MAX(since_ms, paused_ms) + timeout_ms;
}

static void stop_waiting(struct queue *queue, struct hold *hold)
{
    heap_remove(&queue->waiting, &hold->node);
    pool_of(queue->service_worker->service)->held--;
}

static struct hold *take_oldest(struct queue *queue)
{
    struct hold *hold = CONTAINER_OF(queue->waiting.least, struct hold, node);
    stop_waiting(queue, hold);
    job_queue(reactor_of(queue->service_worker), hold->job);
    return hold;
}

static void spend_credit(struct queue *queue)
{
    size_t count = workers.group.count;
    while (queue->waiting.least && queue->credit >= count &&
           queue->connecting * count < CONNECTING_MAX) {
        queue->credit -= count;
        queue->connecting++;
        take_oldest(queue)->state = HOLD_RELEASED;
    }
}

static void release_some(struct queue *queue)
{
    queue->credit = MIN(queue->credit, workers.group.count) + FIRST_BATCH + queue->ticks++ / 2;
    spend_credit(queue);
}

static void expire_overdue(struct queue *queue)
{
    struct service_worker *service_worker = queue->service_worker;
    queue->ticks = queue->credit = 0;
    if (upstreams_are_draining(service_worker->service))
        pool_of(service_worker->service)->hold_paused_ms = reactor_of(service_worker)->now_ms;
    while (queue->waiting.least &&
           is_overdue(service_worker, queue->waiting.least->key >> ORDER_BITS))
        take_oldest(queue)->state = HOLD_EXPIRED;
}

static void on_tick(struct job *job)
{
    struct queue *queue = CONTAINER_OF(job, struct queue, job);
    struct service_worker *service_worker = queue->service_worker;
    struct reactor *reactor = reactor_of(service_worker);
    if (!queue->waiting.least && queue->connecting == 0) {
        service_worker->state = NULL;
        free(queue);
        return;
    }
    bool releases = choose_has_checked_server(pool_of(service_worker->service));
    (releases ? release_some : expire_overdue)(queue);
    timer_fire_by(reactor, &queue->timer, reactor->now_ms + (releases ? RELEASE_TICK_MS : POLL_MS));
}

static struct queue *find_or_make_queue(struct service_worker *service_worker)
{
    struct queue *queue = service_worker->state;
    if (!queue && (queue = service_worker->state = malloc(sizeof *queue))) {
        *queue = (struct queue){.timer.job = &queue->job, .service_worker = service_worker};
        job_init(&queue->job, on_tick);
        job_queue(reactor_of(service_worker), &queue->job);
    }
    return queue;
}

static void leave(struct queue *queue, struct hold *hold)
{
    if (hold->state == HOLD_WAITING)
        stop_waiting(queue, hold);
    else if (hold->state == HOLD_RELEASED)
        queue->connecting--;
    hold->state = HOLD_NONE;
}

int hold_enter(struct service_worker *service_worker, struct hold *hold, uint64_t since_ms)
{
    struct pool *pool = pool_of(service_worker->service);
    bool was_released = hold->state == HOLD_RELEASED;
    leave(service_worker->state, hold);
    if (was_released && is_overdue(service_worker, since_ms)) {
        hold->state = HOLD_EXPIRED;
        job_queue(reactor_of(service_worker), hold->job);
        return 0;
    }
    struct queue *queue = find_or_make_queue(service_worker);
    if (!queue)
        return -ENOMEM;
    if (!was_released)
        hold->place = since_ms << ORDER_BITS | queue->entered++;
    heap_insert(&queue->waiting, &hold->node, hold->place);
    hold->state = HOLD_WAITING;
    if (pool->held++ == 0)
        async_send(pool->wake_checks);
    return 0;
}

/* The next one goes at once. Otherwise CONNECTING_MAX a tick would be the limit for good. */
void hold_leave(struct service_worker *service_worker, struct hold *hold)
{
    bool was_released = hold->state == HOLD_RELEASED;
    leave(service_worker->state, hold);
    if (was_released)
        spend_credit(service_worker->state);
}

bool hold_has_waiting(const struct service_worker *service_worker)
{
    const struct queue *queue = service_worker->state;
    return queue && queue->waiting.least;
}
