#include "proxy/upstream.h"

#include <errno.h>
#include <stdlib.h>
#include <string.h>

#include "base/clock.h"
#include "base/log.h"
#include "proxy/settings.h"
#include "service/snapshot.h"

struct pool {
    struct service *service;
    pthread_mutex_t lock;
    struct list all;
    struct upstream *listed[UPSTREAMS_MAX];
    size_t count, turn;
    uint32_t list_version; /* Changes whenever `listed` does. */
    enum balance balance;
    uint64_t avoid_ms; /* How long an upstream is avoided after a failure. */
    atomic_bool warned_not_followed;
};

struct upstream {
    struct list link;
    struct pool *pool;
    struct lookup addresses;
    size_t users[UPSTREAM_USES];
    bool listed, down;
    uint64_t avoid_until_ms;
    struct drain_params drain;
};

/* ---- The list ---- */

static struct upstream *find(struct pool *pool, const char *text)
{
    LIST_EACH (at, &pool->all) {
        struct upstream *upstream = CONTAINER_OF(at, struct upstream, link);
        if (strcmp(upstream_text(upstream), text) == 0)
            return upstream;
    }
    return NULL;
}

static struct upstream *find_or_add(struct pool *pool, const char *text)
{
    struct upstream *upstream = find(pool, text);
    if (upstream)
        return upstream;
    struct target target;
    const char *problem = target_parse(text, &target);
    if (problem || !(upstream = malloc(sizeof *upstream)))
        return NULL;
    *upstream = (struct upstream){.pool = pool};
    lookup_init(&upstream->addresses, &target, pool->service->name, &pool->service->origin->listen);
    list_append(&pool->all, &upstream->link);
    return upstream;
}

static void unlist_all(struct pool *pool)
{
    for (size_t i = 0; i < pool->count; i++)
        pool->listed[i]->listed = false;
}

static void free_unused(struct pool *pool)
{
    LIST_EACH (at, &pool->all) {
        struct upstream *upstream = CONTAINER_OF(at, struct upstream, link);
        if (!upstream->listed && !upstream->users[UPSTREAM_FOR_CHANNEL] &&
            !upstream->users[UPSTREAM_FOR_CHECK] && !lookup_is_running(&upstream->addresses)) {
            list_remove(at);
            free(upstream);
        }
    }
}

void upstreams_shrink(struct service *service)
{
    struct pool *pool = service->state;
    if (!pool)
        return;
    pthread_mutex_lock(&pool->lock);
    unlist_all(pool);
    pool->count = 0;
    free_unused(pool);
    pthread_mutex_unlock(&pool->lock);
}

int upstreams_prepare(struct service *service, const struct service_config *next)
{
    struct pool *pool = service->state;
    pthread_mutex_lock(&pool->lock);
    free_unused(pool);
    int result = 0;
    struct targets upstreams = proxy_upstreams(next);
    for (size_t i = 0; i < upstreams.count; i++)
        if (!find_or_add(pool, upstreams.items[i].text))
            result = -ENOMEM;
    pthread_mutex_unlock(&pool->lock);
    return result;
}

int upstreams_start(struct service *service)
{
    struct pool *pool = malloc(sizeof *pool);
    if (!pool)
        return -ENOMEM;
    *pool = (struct pool){.service = service, .lock = PTHREAD_MUTEX_INITIALIZER};
    list_init(&pool->all);
    service->state = pool;
    return upstreams_prepare(service, service->origin);
}

void upstreams_commit(struct service *service, const struct service_config *config)
{
    const struct proxy_settings *next = proxy_settings_of(config);
    struct pool *pool = service->state;
    pthread_mutex_lock(&pool->lock);
    pool->balance = (enum balance)next->balance;
    /* With active checks, an upstream is avoided at least until the next check has ended. */
    int64_t check_ms =
        next->health_interval_ms ? 2 * next->health_interval_ms + next->connect_timeout_ms : 0;
    pool->avoid_ms = (uint64_t)MAX(next->fail_timeout_ms, check_ms);

    unlist_all(pool);
    size_t earlier_count = pool->count;
    pool->count = next->upstreams.count;
    for (size_t i = 0; i < pool->count; i++) {
        struct upstream *upstream = find(pool, next->upstreams.items[i].text);
        pool->list_version += i >= earlier_count || pool->listed[i] != upstream;
        pool->listed[i] = upstream;
        upstream->listed = true;
        lookup_refresh(&upstream->addresses, (uint64_t)next->resolve_interval_ms);
    }
    pthread_mutex_unlock(&pool->lock);
}

bool upstreams_may_warn_not_followed(struct service *service)
{
    struct pool *pool = service->state;
    return !atomic_exchange(&pool->warned_not_followed, true);
}

struct upstream *upstreams_take(struct service *service, const char *text, enum upstream_use use)
{
    struct pool *pool = service->state;
    pthread_mutex_lock(&pool->lock);
    struct upstream *upstream = find_or_add(pool, text);
    if (upstream)
        upstream->users[use]++;
    pthread_mutex_unlock(&pool->lock);
    return upstream;
}

void upstream_release(struct upstream *upstream, enum upstream_use use)
{
    if (!upstream)
        return;
    struct pool *pool = upstream->pool;
    pthread_mutex_lock(&pool->lock);
    upstream->users[use]--;
    pthread_mutex_unlock(&pool->lock);
}

const char *upstream_text(const struct upstream *upstream)
{
    return upstream->addresses.target.text;
}

/* ---- Balancing ---- */

struct upstream *upstreams_choose(struct service *service, const union endpoint *client,
                                  struct upstream *failed, struct upstreams_tried *tried)
{
    struct pool *pool = service->state;
    struct candidate candidates[UPSTREAMS_MAX];
    uint64_t now_ms = clock_now_ms();

    pthread_mutex_lock(&pool->lock);
    if (tried->list_version != pool->list_version)
        *tried = (struct upstreams_tried){.list_version = pool->list_version};
    for (size_t i = 0; i < pool->count; i++) {
        const struct upstream *upstream = pool->listed[i];
        tried->places |= (uint64_t)(upstream == failed) << i;
        candidates[i] =
            (struct candidate){.address = upstream_text(upstream),
                               .channels = upstream->users[UPSTREAM_FOR_CHANNEL],
                               .avoided = upstream->down && now_ms < upstream->avoid_until_ms,
                               .excluded = (tried->places >> i & 1) || upstream->drain.start_ms};
    }
    int index = balance_choose(pool->balance, candidates, pool->count, pool->turn, client);
    struct upstream *best = index < 0 ? NULL : pool->listed[index];
    if (best) {
        pool->turn = (size_t)index + 1;
        best->users[UPSTREAM_FOR_CHANNEL]++;
    }
    if (failed)
        failed->users[UPSTREAM_FOR_CHANNEL]--;
    pthread_mutex_unlock(&pool->lock);
    return best;
}

/* ---- Health and draining ---- */

static void report(struct upstream *upstream, int error)
{
    struct pool *pool = upstream->pool;
    pthread_mutex_lock(&pool->lock);
    bool changed = upstream->down != (error != 0);
    bool unresolved = lookup_is_unresolved(&upstream->addresses);
    upstream->down = error != 0;
    if (error)
        upstream->avoid_until_ms = clock_now_ms() + pool->avoid_ms;
    pthread_mutex_unlock(&pool->lock);

    if (changed && error)
        log_warning("upstream down service=%s upstream=%s: %s", pool->service->name,
                    upstream_text(upstream),
                    unresolved ? "the name has no address" : strerror(error));
    else if (changed)
        log_info("upstream up service=%s upstream=%s", pool->service->name,
                 upstream_text(upstream));
}

int upstream_connect(struct upstream *upstream, struct outbound *outbound,
                     const struct service_config *config, struct timer *timer)
{
    struct outbound_options options = {(uint64_t)proxy_settings_of(config)->connect_timeout_ms,
                                       (uint64_t)config->keepalive_ms};
    int result = outbound_connect(outbound, &upstream->addresses, options, timer);
    if (result != -EINPROGRESS)
        report(upstream, -result);
    return result;
}

struct drain_params upstream_drain(struct upstream *upstream)
{
    pthread_mutex_lock(&upstream->pool->lock);
    struct drain_params drain = upstream->drain;
    pthread_mutex_unlock(&upstream->pool->lock);
    return drain;
}

int upstreams_set_drain(struct service *service, const char *text, struct drain_params drain)
{
    if (proxy_upstreams(service->origin).count == 0)
        return -ENOENT;
    struct pool *pool = service->state;
    pthread_mutex_lock(&pool->lock);
    struct upstream *upstream = find(pool, text);
    bool in_use = upstream && upstream->users[UPSTREAM_FOR_CHANNEL] > 0;
    int result = (upstream && upstream->listed) || (in_use && drain.start_ms) ? 0 : -ENOENT;
    if (result == 0 && !(drain.start_ms && upstream->drain.start_ms))
        upstream->drain = drain;
    pthread_mutex_unlock(&pool->lock);
    service_notify_workers(service);
    return result;
}

void upstreams_save(struct service *service, struct buffer *fields)
{
    struct pool *pool = service->state;
    pthread_mutex_lock(&pool->lock);
    for (size_t i = 0; i < pool->count; i++)
        if (pool->listed[i]->drain.start_ms)
            field_put_text(fields, TAG_DRAINED_UPSTREAM, upstream_text(pool->listed[i]));
    pthread_mutex_unlock(&pool->lock);
}

void upstreams_restore(struct service *service, struct record fields,
                       const struct drain_params *drain)
{
    char text[TARGET_TEXT_SIZE];
    for (struct record value; field_next(&fields, TAG_DRAINED_UPSTREAM, &value);)
        if (bytes_copy_text(value.rest, text, sizeof text))
            upstreams_set_drain(service, text, *drain);
}

static void add_row(const struct upstream *upstream, bool listed, struct snapshot *snapshot,
                    struct service_row *service)
{
    struct upstream_row row = {.channels = upstream->users[UPSTREAM_FOR_CHANNEL],
                               .listed = listed,
                               .down = upstream->down,
                               .drained = upstream->drain.start_ms != 0};
    memcpy(row.text, upstream_text(upstream), sizeof row.text);
    if (listed || row.channels > 0)
        snapshot_add_upstream(snapshot, service, &row);
}

void upstreams_add_rows(struct service *service, bool listed, struct snapshot *snapshot,
                        struct service_row *row)
{
    struct pool *pool = service->state;
    pthread_mutex_lock(&pool->lock);
    for (size_t i = 0; i < pool->count; i++)
        add_row(pool->listed[i], listed, snapshot, row);
    LIST_EACH (at, &pool->all) {
        const struct upstream *upstream = CONTAINER_OF(at, struct upstream, link);
        if (!upstream->listed)
            add_row(upstream, false, snapshot, row);
    }
    pthread_mutex_unlock(&pool->lock);
}
