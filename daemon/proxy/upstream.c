#include "proxy/upstream.h"

#include <errno.h>
#include <stdlib.h>
#include <string.h>

#include "base/clock.h"
#include "base/log.h"
#include "base/thread.h"
#include "io/descriptors.h"
#include "service/snapshot.h"

enum { LOOK_UP_RETRY_MS = 1000 };

struct pool {
    struct service *service;
    pthread_mutex_t lock;
    struct list all;
    struct upstream *listed[UPSTREAMS_MAX];
    size_t count, turn;
    uint32_t list_version; /* Changes whenever `listed` does. */
    enum balance balance;
    uint64_t avoid_ms, resolve_interval_ms;
};

struct upstream {
    struct list link;
    struct pool *pool;
    struct target target;
    size_t users[UPSTREAM_USES];
    bool listed, down, looking_up;
    uint64_t avoid_until_ms, look_up_ms;
    struct drain_params drain;
    union endpoint endpoints[TARGET_ENDPOINTS_MAX];
    size_t endpoint_count;
};

/* ---- Names ---- */

/* Drops each address that is the service's own: one client would go round it for ever. */
static size_t drop_own_addresses(const struct service *service, union endpoint *endpoints,
                                 size_t count)
{
    size_t kept = 0;
    for (size_t i = 0; i < count; i++)
        if (!endpoint_reaches(&endpoints[i], &service->origin->listen))
            endpoints[kept++] = endpoints[i];
    return kept;
}

/* On a thread of its own, since a look-up can be neither hurried nor cancelled. */
static void *look_up(void *arg)
{
    struct upstream *upstream = arg;
    struct pool *pool = upstream->pool;
    union endpoint endpoints[TARGET_ENDPOINTS_MAX];
    const char *cause = "it stands for this service's own address";
    size_t count = target_resolve(&upstream->target, endpoints, &cause);
    descriptors_return(1);
    count = drop_own_addresses(pool->service, endpoints, count);
    if (count == 0)
        log_warning("%s: cannot look up %s: %s", pool->service->name, upstream->target.text, cause);

    pthread_mutex_lock(&pool->lock);
    if (count > 0) {
        memcpy(upstream->endpoints, endpoints, count * sizeof *endpoints);
        upstream->endpoint_count = count;
    }
    upstream->look_up_ms =
        clock_now_ms() + (count ? pool->resolve_interval_ms : (uint64_t)LOOK_UP_RETRY_MS);
    upstream->looking_up = false;
    upstream->users[UPSTREAM_FOR_CHECK]--;
    pthread_mutex_unlock(&pool->lock);
    return NULL;
}

static void look_up_if_due(struct upstream *upstream)
{
    if (upstream->target.kind != TARGET_NAME || upstream->looking_up ||
        clock_now_ms() < upstream->look_up_ms ||
        (upstream->endpoint_count > 0 && descriptors_are_short()))
        return;
    descriptors_take(1); /* For the resolver's socket. */
    upstream->looking_up = thread_start("look-up", look_up, upstream) == 0;
    if (!upstream->looking_up)
        descriptors_return(1);
    upstream->users[UPSTREAM_FOR_CHECK] += upstream->looking_up;
}

int upstream_get_address(struct upstream *upstream, size_t index, union upstream_address *address)
{
    if (upstream->target.kind == TARGET_UNIX) {
        address->path = upstream->target.path;
        return index == 0 ? (int)sizeof address->path : 0;
    }
    pthread_mutex_lock(&upstream->pool->lock);
    if (index == 0)
        look_up_if_due(upstream);
    int result = index == 0 && upstream->looking_up ? -EAGAIN : 0;
    if (index < upstream->endpoint_count) {
        address->endpoint = upstream->endpoints[index];
        result = (int)endpoint_size(&address->endpoint);
    }
    pthread_mutex_unlock(&upstream->pool->lock);
    return result;
}

/* ---- The list ---- */

static struct upstream *find(struct pool *pool, const char *text)
{
    LIST_EACH (at, &pool->all) {
        struct upstream *upstream = CONTAINER_OF(at, struct upstream, link);
        if (strcmp(upstream->target.text, text) == 0)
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
    *upstream = (struct upstream){.pool = pool,
                                  .target = target,
                                  .endpoints = {target.endpoint},
                                  .endpoint_count = target.kind == TARGET_NUMERIC};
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
            !upstream->users[UPSTREAM_FOR_CHECK]) {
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
    for (size_t i = 0; i < next->upstreams.count; i++)
        if (!find_or_add(pool, next->upstreams.items[i].text))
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

void upstreams_commit(struct service *service, const struct service_config *next)
{
    struct pool *pool = service->state;
    pthread_mutex_lock(&pool->lock);
    pool->balance = (enum balance)next->balance;
    pool->resolve_interval_ms = (uint64_t)next->resolve_interval_ms;
    /* With active checks, a failure stands until the next check has had its say. */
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
        upstream->look_up_ms = 0;
        look_up_if_due(upstream);
    }
    pthread_mutex_unlock(&pool->lock);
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
    return upstream->target.text;
}

/* ---- Balancing ---- */

static uint64_t mix(uint64_t hash, struct bytes bytes)
{
    for (size_t i = 0; i < bytes.size; i++) {
        hash = (hash ^ (unsigned char)bytes.data[i]) * 0x9e3779b97f4a7c15;
        hash ^= hash >> 32;
    }
    return hash;
}

/*
 * The lowest wins, and among equals the next in turn. Hashing each upstream with the client keeps
 * most clients in place when the list changes, and all of them across a hand-over.
 */
static uint64_t rank(const struct upstream *upstream, const union endpoint *client, uint64_t now_ms)
{
    const char *text = upstream->target.text;
    uint64_t avoided = upstream->down && now_ms < upstream->avoid_until_ms, merit = 0;
    if (upstream->pool->balance == BALANCE_LEAST_CONNECTIONS)
        merit = upstream->users[UPSTREAM_FOR_CHANNEL];
    if (upstream->pool->balance == BALANCE_SOURCE_HASH)
        merit = mix(mix(0, endpoint_address(client)), (struct bytes){text, strlen(text)}) >> 1;
    return avoided << 63 | merit;
}

struct upstream *upstreams_choose(struct service *service, const union endpoint *client,
                                  struct upstream *failed, struct upstreams_tried *tried)
{
    struct pool *pool = service->state;
    struct upstream *best = NULL;
    size_t best_index = 0;
    uint64_t best_rank = 0, now_ms = clock_now_ms();

    pthread_mutex_lock(&pool->lock);
    if (tried->list_version != pool->list_version)
        *tried = (struct upstreams_tried){.list_version = pool->list_version};
    for (size_t step = 0; step < pool->count; step++) {
        size_t index = (pool->turn + step) % pool->count;
        struct upstream *upstream = pool->listed[index];
        tried->places |= (uint64_t)(upstream == failed) << index;
        uint64_t own_rank = rank(upstream, client, now_ms);
        if (!(tried->places >> index & 1) && !upstream->drain.start_ms &&
            (!best || own_rank < best_rank)) {
            best = upstream;
            best_index = index;
            best_rank = own_rank;
        }
    }
    if (best) {
        pool->turn = best_index + 1;
        best->users[UPSTREAM_FOR_CHANNEL]++;
    }
    if (failed)
        failed->users[UPSTREAM_FOR_CHANNEL]--;
    pthread_mutex_unlock(&pool->lock);
    return best;
}

/* ---- Health and draining ---- */

void upstream_report(struct upstream *upstream, int error)
{
    struct pool *pool = upstream->pool;
    pthread_mutex_lock(&pool->lock);
    bool changed = upstream->down != (error != 0);
    bool unresolved = upstream->target.kind == TARGET_NAME && upstream->endpoint_count == 0;
    upstream->down = error != 0;
    if (error)
        upstream->avoid_until_ms = clock_now_ms() + pool->avoid_ms;
    pthread_mutex_unlock(&pool->lock);

    if (changed && error)
        log_warning("upstream down service=%s upstream=%s: %s", pool->service->name,
                    upstream->target.text,
                    unresolved ? "the name has no address" : strerror(error));
    else if (changed)
        log_info("upstream up service=%s upstream=%s", pool->service->name, upstream->target.text);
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
    if (!config_is_proxy(service->origin))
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

void upstreams_visit_drained(struct service *service,
                             void (*visit)(struct service *service, const char *text, void *arg),
                             void *arg)
{
    if (!config_is_proxy(service->origin))
        return;
    struct pool *pool = service->state;
    pthread_mutex_lock(&pool->lock);
    for (size_t i = 0; i < pool->count; i++)
        if (pool->listed[i]->drain.start_ms)
            visit(service, pool->listed[i]->target.text, arg);
    pthread_mutex_unlock(&pool->lock);
}

static void add_row(const struct upstream *upstream, bool listed, struct snapshot *snapshot,
                    struct service_row *service)
{
    struct upstream_row row = {.channels = upstream->users[UPSTREAM_FOR_CHANNEL],
                               .listed = listed,
                               .down = upstream->down,
                               .drained = upstream->drain.start_ms != 0};
    memcpy(row.text, upstream->target.text, sizeof row.text);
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
