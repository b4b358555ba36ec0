#include "proxy/health.h"

#include <errno.h>
#include <stdlib.h>
#include <string.h>

#include "base/clock.h"
#include "io/descriptors.h"
#include "proxy/health_check.h"
#include "proxy/server.h"
#include "proxy/settings.h"

enum {
    RETRY_MS = 100, /* The least time from one check of a server to the next, unless it is set. */
    DOUBLINGS_MAX = 20,
    FRESH_MS = 1000, /* For this long a result, or a name's addresses, are not doubted. */
};

struct health_checks {
    struct pool *pool;
    struct async async;
    struct job job;
    struct timer timer;
    struct list running;
};

static bool is_fresh(const struct server *server, uint64_t asked_ms)
{
    if (server->upstream->pool->checks_regularly && server->health != HEALTH_UNKNOWN)
        return true;
    return server->health == HEALTH_UP
               ? server->checked_ms + FRESH_MS >= asked_ms
               : server->health == HEALTH_DOWN && server->checked_ms + RETRY_MS >= asked_ms;
}

/* When the server's next check is due. `listed` is false for a service that is only finishing. */
static uint64_t due_ms(const struct server *server, const struct proxy_settings *settings,
                       bool listed)
{
    const struct pool *pool = server->upstream->pool;
    uint64_t rest_ms = CLOCK_NEVER;
    if (listed && pool->checks_regularly)
        rest_ms = (uint64_t)settings->health_interval_ms;
    if (!upstream_is_drained(server->upstream)) {
        bool is_awaited = pool->held > 0 && (server->needs_check || server->health != HEALTH_UP);
        if (is_awaited || (pool->asked_ms && !is_fresh(server, pool->asked_ms)))
            rest_ms = MIN(rest_ms, RETRY_MS);
        if (server->needs_check && listed) {
            uint64_t doubled_ms = (uint64_t)RETRY_MS << MIN(server->failed_checks, DOUBLINGS_MAX);
            rest_ms =
                MIN(rest_ms, MIN(doubled_ms, (uint64_t)MAX(settings->fail_timeout_ms, FRESH_MS)));
        }
    }
    return rest_ms == CLOCK_NEVER ? CLOCK_NEVER : server->checked_ms + rest_ms;
}

/* Returns when to look at the name again. */
static uint64_t follow_name(struct upstream *upstream, const struct proxy_settings *settings,
                            bool listed, uint64_t now_ms)
{
    const struct pool *pool = upstream->pool;
    bool is_awaited = pool->held > 0 || pool->asked_ms + FRESH_MS > now_ms;
    bool is_checked = listed && (pool->checks_regularly || pool->checks_first);
    if (!upstream_is_name(upstream) || (!is_awaited && !is_checked))
        return CLOCK_NEVER;
    bool may_have_moved = is_awaited && servers_health(upstream) != HEALTH_UP;
    struct lookup_answer answer =
        servers_refresh(upstream, may_have_moved ? clock_span_ms(RETRY_MS, now_ms) : 0);
    if (answer.running)
        return MIN(clock_backoff_ms(answer.began_ms, now_ms), now_ms + FRESH_MS);
    if (may_have_moved)
        return now_ms + (uint64_t)2 * RETRY_MS;
    return answer.count == 0 && pool->checks_regularly
               ? now_ms + (uint64_t)settings->health_interval_ms
               : CLOCK_NEVER;
}

static void start_due_checks(struct job *job)
{
    struct health_checks *checks = CONTAINER_OF(job, struct health_checks, job);
    struct pool *pool = checks->pool;
    const struct service_worker *service_worker = &pool->service->workers[0];
    const struct proxy_settings *settings = proxy_settings_of(service_worker->config);
    bool listed = service_worker->stage == SERVICE_LISTED;
    if (!listed && service_worker->stage != SERVICE_REMOVED)
        return;

    /* A count made while channels were arriving from a predecessor is too high. */
    if (descriptors_are_short())
        descriptors_count_if_due();

    uint64_t now_ms = clock_now_ms(), next_ms = CLOCK_NEVER;
    pthread_mutex_lock(&pool->lock);
    for (size_t i = 0; i < pool->count; i++) {
        uint64_t name_ms = follow_name(pool->listed[i], settings, listed, now_ms);
        next_ms = MIN(next_ms, name_ms);
        SERVERS_EACH (server, pool->listed[i]) {
            uint64_t own_ms = server->checking ? CLOCK_NEVER : due_ms(server, settings, listed);
            if (own_ms <= now_ms || (own_ms != CLOCK_NEVER && server->checked_ms == 0))
                own_ms = health_check_start(server, service_worker, &checks->running, job)
                             ? CLOCK_NEVER
                             : now_ms + RETRY_MS;
            next_ms = MIN(next_ms, own_ms);
        }
    }
    pthread_mutex_unlock(&pool->lock);
    timer_fire_by(&service_worker->worker->loop->reactor, &checks->timer, next_ms);
}

static void on_async(struct async *async)
{
    job_queue(&async->loop->reactor, &CONTAINER_OF(async, struct health_checks, async)->job);
}

int health_init(struct pool *pool)
{
    struct health_checks *checks = malloc(sizeof *checks);
    if (!checks)
        return -ENOMEM;
    *checks = (struct health_checks){.pool = pool, .timer.job = &checks->job};
    async_init(&checks->async, workers.each[0].loop, on_async);
    job_init(&checks->job, start_due_checks);
    list_init(&checks->running);
    pool->checks = checks;
    pool->wake_checks = &checks->async;
    return 0;
}

void health_sync(struct service_worker *service_worker)
{
    struct pool *pool = pool_of(service_worker->service);
    struct reactor *reactor = &service_worker->worker->loop->reactor;
    if (service_worker->stage > SERVICE_REMOVED) {
        health_checks_cancel(&pool->checks->running);
        timer_cancel(reactor, &pool->checks->timer);
    } else {
        job_queue(reactor, &pool->checks->job);
    }
}

enum readiness health_ask(struct pool *pool, const char *only, uint64_t asked_ms, bool at_once)
{
    bool ready = false, may_be_ready = false;
    pthread_mutex_lock(&pool->lock);
    for (size_t i = 0; i < pool->count; i++) {
        const struct upstream *upstream = pool->listed[i];
        if (upstream_is_drained(upstream) || (only && strcmp(upstream_text(upstream), only) != 0))
            continue;
        may_be_ready |= servers_health(upstream) == HEALTH_UNKNOWN;
        SERVERS_EACH (server, upstream) {
            bool fresh = is_fresh(server, asked_ms);
            ready |= server->health == HEALTH_UP && !server->needs_check && (fresh || at_once);
            may_be_ready |= !fresh;
        }
    }
    if (!ready && asked_ms > pool->asked_ms) {
        pool->asked_ms = asked_ms;
        async_send(pool->wake_checks);
    }
    pthread_mutex_unlock(&pool->lock);
    if (ready)
        return READINESS_READY;
    return may_be_ready && !at_once ? READINESS_UNDECIDED : READINESS_NOT_READY;
}
