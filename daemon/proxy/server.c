#include "proxy/server.h"

#include <errno.h>
#include <stdlib.h>

#include "base/clock.h"
#include "base/log.h"

/* ---- Health ---- */

enum health servers_health(const struct upstream *upstream)
{
    bool has_any = server_after(upstream, &upstream->servers);
    enum health health = has_any || upstream->unresolved ? HEALTH_DOWN : HEALTH_UNKNOWN;
    SERVERS_EACH (server, upstream) {
        if (server->health == HEALTH_UP)
            return HEALTH_UP;
        if (server->health == HEALTH_UNKNOWN)
            health = HEALTH_UNKNOWN;
    }
    return health;
}

static void log_if_changed(struct upstream *upstream, const char *cause)
{
    const char *service = upstream->pool->service->name;
    enum health health = servers_health(upstream);
    if (health == HEALTH_DOWN && !upstream->logged_down && cause) {
        upstream->logged_down = true;
        log_warning("upstream down service=%s upstream=%s: %s", service, upstream_text(upstream),
                    cause);
    } else if (health == HEALTH_UP && upstream->logged_down) {
        upstream->logged_down = false;
        log_info("upstream up service=%s upstream=%s", service, upstream_text(upstream));
    }
}

static void set_health(struct server *server, const char *cause)
{
    struct upstream *upstream = server->upstream;
    struct pool *pool = upstream->pool;
    bool has_siblings = upstream->servers.next != upstream->servers.previous;
    if (has_siblings && (server->health == HEALTH_DOWN) != (cause != NULL))
        log_info("address %s service=%s upstream=%s address=%s%s%s", cause ? "down" : "up",
                 pool->service->name, upstream_text(upstream), server->text, cause ? ": " : "",
                 cause ? cause : "");
    server->health = cause ? HEALTH_DOWN : HEALTH_UP;
    if (cause) {
        server->failure_number = ++pool->failure_count;
        server->avoid_until_ms = clock_now_ms() + pool->avoid_ms;
    }
    log_if_changed(upstream, cause);
}

void server_require_check(struct server *server)
{
    if (!server->needs_check) {
        server->needs_check = true;
        server->checked_ms = clock_now_ms();
        async_send(server->upstream->pool->wake_checks);
    }
}

void server_note_attempt(struct server *server, const char *cause)
{
    const struct pool *pool = server->upstream->pool;
    if (cause && pool->holds)
        server_require_check(server);
    if (cause || !server->needs_check)
        set_health(server, cause);
    if (!cause && !server->needs_check && !pool->checks_ask)
        server->checked_ms = clock_now_ms();
}

void server_note_check(struct server *server, const char *cause)
{
    const struct pool *pool = server->upstream->pool;
    server->checked_ms = clock_now_ms();
    server->failed_checks = cause ? server->failed_checks + 1 : 0;
    server->needs_check = cause && (pool->holds || pool->checks_ask);
    set_health(server, cause);
}

/* ---- The list ---- */

static struct server *add_server(struct upstream *upstream, union socket_address address)
{
    struct server *server = malloc(sizeof *server);
    if (!server)
        return NULL;
    *server = (struct server){.upstream = upstream, .address = address, .current = true};
    list_append(&upstream->servers, &server->link);
    return server;
}

int servers_init(struct upstream *upstream)
{
    const struct target *target = &upstream->lookup.target;
    union socket_address address = {.endpoint = target->endpoint};
    if (target->kind == TARGET_UNIX)
        address.path = target->path;
    list_init(&upstream->servers);
    return upstream_is_name(upstream) || add_server(upstream, address) ? 0 : -ENOMEM;
}

void servers_prune(struct upstream *upstream, bool all)
{
    LIST_EACH (at, &upstream->servers) {
        struct server *server = CONTAINER_OF(at, struct server, link);
        if ((all || !server->current) && server->channels == 0 && !server->checking) {
            list_remove(at);
            free(server);
        }
    }
}

static struct server *find_or_add_server(struct upstream *upstream, const union endpoint *endpoint)
{
    LIST_EACH (at, &upstream->servers)
        if (endpoint_equals(&CONTAINER_OF(at, struct server, link)->address.endpoint, endpoint))
            return CONTAINER_OF(at, struct server, link);
    struct server *server = add_server(upstream, (union socket_address){.endpoint = *endpoint});
    if (server) {
        endpoint_format(endpoint, server->text);
        server->needs_check = upstream->pool->checks_first;
        async_send(upstream->pool->wake_checks);
    }
    return server;
}

/* If memory is short, the version is left as it was, so that the next call tries again. */
static void follow_answer(struct upstream *upstream, const struct lookup_answer *answer)
{
    bool complete = true;
    SERVERS_EACH (server, upstream)
        server->current = false;
    for (size_t i = 0; i < answer->count; i++) {
        struct server *server = find_or_add_server(upstream, &answer->endpoints[i]);
        if (server)
            server->current = true;
        complete &= server != NULL;
    }
    if (complete)
        upstream->lookup_version = answer->version;
    servers_prune(upstream, false);
}

struct lookup_answer servers_refresh(struct upstream *upstream, uint64_t fresh_from_ms)
{
    struct lookup_answer answer = lookup_get(&upstream->lookup, fresh_from_ms);
    if (answer.version != upstream->lookup_version)
        follow_answer(upstream, &answer);
    upstream->unresolved = answer.count == 0 && (upstream->unresolved || !answer.running);
    if (upstream->unresolved)
        log_if_changed(upstream, "the name has no address");
    return answer;
}
