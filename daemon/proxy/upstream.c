#include "proxy/upstream.h"

#include <errno.h>
#include <stdlib.h>
#include <string.h>

#include "base/clock.h"
#include "proxy/server.h"
#include "proxy/settings.h"
#include "service/earlier.h"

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
    lookup_init(&upstream->lookup, &target, pool->service->origin);
    if (servers_init(upstream) < 0) {
        lookup_destroy(&upstream->lookup);
        free(upstream);
        return NULL;
    }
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
        bool in_use =
            upstream->listed || upstream->channels > 0 || lookup_is_running(&upstream->lookup);
        LIST_EACH (each, &upstream->servers)
            in_use |= CONTAINER_OF(each, struct server, link)->checking;
        servers_prune(upstream, !in_use);
        if (!in_use) {
            list_remove(at);
            lookup_destroy(&upstream->lookup);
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

static void follow_settings(struct pool *pool, const struct proxy_settings *next)
{
    pool->balance = (enum balance)next->balance;
    pool->holds = next->hold_timeout_ms > 0;
    pool->checks_ask = proxy_checks_by_asking(next);
    pool->checks_regularly = next->health_interval_ms > 0;
    pool->checks_first =
        pool->holds && pool->checks_ask && (next->health_path || pool->checks_regularly);
    /* With regular checks, a server is avoided at least until the next check has ended. */
    int64_t check_ms =
        pool->checks_regularly ? 2 * next->health_interval_ms + next->connect_timeout_ms : 0;
    pool->avoid_ms = (uint64_t)MAX(next->fail_timeout_ms, check_ms);
}

void upstreams_commit(struct service *service, const struct service_config *config)
{
    const struct proxy_settings *next = proxy_settings_of(config);
    struct pool *pool = service->state;
    pthread_mutex_lock(&pool->lock);
    follow_settings(pool, next);
    unlist_all(pool);
    pool->count = next->upstreams.count;
    for (size_t i = 0; i < pool->count; i++) {
        struct upstream *upstream = pool->listed[i] = find(pool, next->upstreams.items[i].text);
        upstream->listed = true;
        upstream->backup = i >= next->first_backup;
        lookup_refresh(&upstream->lookup, config, (uint64_t)next->resolve_interval_ms);
        SERVERS_EACH (server, upstream) {
            server->needs_check |= pool->checks_first && server->health == HEALTH_UNKNOWN;
            server->checked_ms = 0; /* The check may have changed. */
        }
    }
    pthread_mutex_unlock(&pool->lock);
}

bool upstreams_take(struct service *service, const char *text, struct lease *lease)
{
    struct pool *pool = service->state;
    pthread_mutex_lock(&pool->lock);
    struct upstream *upstream = find_or_add(pool, text);
    if (upstream) { /* A hand-over does not say which of a name's addresses a channel has. */
        *lease = (struct lease){upstream, upstream_is_name(upstream)
                                              ? NULL
                                              : server_after(upstream, &upstream->servers)};
        upstream->channels++;
        if (lease->server)
            lease->server->channels++;
    }
    pthread_mutex_unlock(&pool->lock);
    return upstream != NULL;
}

void upstream_release(struct lease *lease)
{
    if (!lease->upstream)
        return;
    struct pool *pool = lease->upstream->pool;
    pthread_mutex_lock(&pool->lock);
    lease->upstream->channels--;
    if (lease->server)
        lease->server->channels--;
    pthread_mutex_unlock(&pool->lock);
    *lease = (struct lease){0};
}

/* ---- Draining ---- */

struct drain_params upstream_drain(struct upstream *upstream)
{
    pthread_mutex_lock(&upstream->pool->lock);
    struct drain_params drain = upstream->drain;
    pthread_mutex_unlock(&upstream->pool->lock);
    return drain;
}

/* It was drained in order to be restarted, so what was known of it no longer holds. */
static void forget_health(struct upstream *upstream)
{
    SERVERS_EACH (server, upstream) {
        server->health = HEALTH_UNKNOWN;
        server->needs_check = upstream->pool->holds || upstream->pool->checks_ask;
        server->failed_checks = 0;
        server->checked_ms = 0;
    }
}

int upstreams_set_drain(struct service *service, const char *text, struct drain_params drain)
{
    if (proxy_upstreams(service->origin).count == 0)
        return -ENOENT;
    struct pool *pool = service->state;
    pthread_mutex_lock(&pool->lock);
    struct upstream *upstream = find(pool, text);
    int result = upstream && (upstream->listed || drain.start_ms) ? 0 : -ENOENT;
    if (result == 0 && upstream_is_drained(upstream) && !drain.start_ms)
        forget_health(upstream);
    if (result == 0 && !(drain.start_ms && upstream_is_drained(upstream)))
        upstream->drain = drain;
    pthread_mutex_unlock(&pool->lock);
    service_notify_workers(service);
    return result;
}

bool upstreams_are_draining(struct service *service)
{
    struct pool *pool = pool_of(service);
    bool draining = false;
    pthread_mutex_lock(&pool->lock);
    LIST_EACH (at, &pool->all) {
        const struct upstream *upstream = CONTAINER_OF(at, struct upstream, link);
        draining |= upstream_is_drained(upstream) &&
                    (upstream->channels > 0 ||
                     earlier_upstream_users(service->name, upstream_text(upstream)) > 0);
    }
    pthread_mutex_unlock(&pool->lock);
    return draining;
}

/* True too for a name that has no address yet. */
static bool all_need_checks(const struct upstream *upstream)
{
    SERVERS_EACH (server, upstream)
        if (!server->needs_check)
            return false;
    return true;
}

static bool is_out(const struct upstream *upstream)
{
    return upstream_is_drained(upstream) || servers_health(upstream) == HEALTH_DOWN ||
           (server_after(upstream, &upstream->servers) && all_need_checks(upstream));
}

bool upstreams_are_all_out(struct service *service)
{
    struct pool *pool = pool_of(service);
    bool out = true;
    pthread_mutex_lock(&pool->lock);
    for (size_t i = 0; i < pool->count; i++)
        out &= is_out(pool->listed[i]);
    pthread_mutex_unlock(&pool->lock);
    return out;
}

bool upstream_is_the_only(struct upstream *upstream)
{
    struct pool *pool = upstream->pool;
    pthread_mutex_lock(&pool->lock);
    bool is_only = upstream->listed && pool->count == 1;
    pthread_mutex_unlock(&pool->lock);
    return is_only;
}

/* ---- Handing over and reporting ---- */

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

/* Clients that are held for one that is down must not keep it from being restarted. */
static size_t count_potential_channels(const struct upstream *upstream)
{
    const struct pool *pool = upstream->pool;
    if (!upstream->listed || upstream_is_drained(upstream) ||
        (pool->holds && servers_health(upstream) == HEALTH_DOWN))
        return 0;
    size_t queued = pool->service->queued; /* First, since a client passes from there to `open`. */
    return queued + pool->service->open;
}

static void add_row(const struct upstream *upstream, bool listed, struct snapshot *snapshot,
                    struct service_row *service)
{
    struct upstream_row row = {.channels = upstream->channels,
                               .potential_channels = count_potential_channels(upstream),
                               .listed = listed,
                               .backup = upstream->backup,
                               .health = servers_health(upstream),
                               .drained = upstream_is_drained(upstream),
                               .awaits_check = upstream->pool->holds && all_need_checks(upstream)};
    memcpy(row.text, upstream_text(upstream), sizeof row.text);
    if (listed || row.channels > 0 || row.potential_channels > 0)
        snapshot_add_upstream(snapshot, service, &row);
}

void upstreams_add_rows(struct service *service, bool listed, struct snapshot *snapshot,
                        struct service_row *row)
{
    struct pool *pool = service->state;
    pthread_mutex_lock(&pool->lock);
    row->held += pool->held;
    for (size_t i = 0; i < pool->count; i++)
        add_row(pool->listed[i], listed, snapshot, row);
    LIST_EACH (at, &pool->all) {
        const struct upstream *upstream = CONTAINER_OF(at, struct upstream, link);
        if (!upstream->listed)
            add_row(upstream, false, snapshot, row);
    }
    pthread_mutex_unlock(&pool->lock);
}
