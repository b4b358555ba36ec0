#include "proxy/choose.h"

#include <errno.h>

#include "base/clock.h"
#include "proxy/server.h"

enum {
    SERVERS_MAX = UPSTREAMS_MAX * TARGET_ENDPOINTS_MAX,
    TRIES_MAX = 2 * SERVERS_MAX,
    STALE_WAIT_MS = 100,  /* For a look-up, if the last answer is long out of date. */
    FRESH_WAIT_MS = 1000, /* For a look-up, once every known address has failed. */
};

struct choice {
    struct candidate candidates[SERVERS_MAX];
    struct server *servers[SERVERS_MAX];
    size_t count;
};

static bool is_checked(const struct server *server)
{
    return server->health == HEALTH_UP && !server->needs_check;
}

static bool is_excluded(const struct server *server, const struct search *search)
{
    if (search->needs_checked)
        return !is_checked(server);
    return (server->needs_check && server->upstream->pool->holds) ||
           (server->health == HEALTH_DOWN && server->failure_number > search->failure_count);
}

/* A backup must not be used only because another server's first check has yet to end. */
static bool awaits_first_check(const struct pool *pool)
{
    for (size_t i = 0; i < pool->count && !pool->listed[i]->backup; i++)
        SERVERS_EACH (server, pool->listed[i])
            if (server->needs_check && server->health == HEALTH_UNKNOWN &&
                !upstream_is_drained(server->upstream))
                return pool->holds;
    return false;
}

static void add_candidates(struct choice *choice, struct upstream *upstream,
                           const struct search *search, uint64_t now_ms)
{
    struct server *first = server_after(upstream, &upstream->servers);
    bool has_several = first && server_after(upstream, &first->link);
    bool excluded =
        upstream_is_drained(upstream) || (upstream->backup && awaits_first_check(upstream->pool));
    SERVERS_EACH (server, upstream) {
        choice->servers[choice->count] = server;
        choice->candidates[choice->count++] =
            (struct candidate){.address = has_several ? server->text : upstream_text(upstream),
                               .channels = has_several ? server->channels : upstream->channels,
                               .avoided = server->needs_check || (server->health == HEALTH_DOWN &&
                                                                  now_ms < server->avoid_until_ms),
                               .backup = upstream->backup,
                               .excluded = excluded || is_excluded(server, search)};
    }
}

/* What the look-ups of all the names are doing. */
struct lookups {
    bool first_is_running, stale_is_running;
    bool is_older; /* One has given no answer that it began after the search did. */
};

static struct lookups refresh_names(struct pool *pool, const struct search *search,
                                    uint64_t fresh_from_ms, uint64_t now_ms)
{
    struct lookups lookups = {0};
    for (size_t i = 0; i < pool->count; i++) {
        if (!upstream_is_name(pool->listed[i]) || upstream_is_drained(pool->listed[i]))
            continue;
        struct lookup_answer answer = servers_refresh(pool->listed[i], fresh_from_ms);
        lookups.first_is_running |= answer.running && answer.count == 0;
        lookups.stale_is_running |=
            answer.running && answer.is_stale && now_ms < answer.began_ms + STALE_WAIT_MS;
        lookups.is_older |=
            answer.count > 0 && (answer.running || answer.began_ms < search->began_ms);
    }
    return lookups;
}

static void take(struct pool *pool, const struct choice *choice, size_t index, struct lease *lease)
{
    struct server *server = choice->servers[index];
    pool->turn = index + 1;
    server->channels++;
    server->upstream->channels++;
    *lease = (struct lease){server->upstream, server};
}

static int choose(struct pool *pool, const union endpoint *client, uint64_t patience_ms,
                  struct search *search, struct lease *lease)
{
    uint64_t now_ms = clock_now_ms(), waited_ms = clock_span_ms(search->began_ms, now_ms);
    struct lookups lookups = refresh_names(pool, search, 0, now_ms);
    struct choice choice;
    choice.count = 0;
    for (size_t i = 0; i < pool->count; i++)
        add_candidates(&choice, pool->listed[i], search, now_ms);
    int index = balance_choose(pool->balance, choice.candidates, choice.count, pool->turn, client);
    bool is_good =
        index >= 0 && !choice.candidates[index].avoided && !choice.candidates[index].backup;
    if (lookups.stale_is_running ||
        (lookups.first_is_running && !is_good && waited_ms < patience_ms))
        return -EAGAIN;
    if (index >= 0) {
        take(pool, &choice, (size_t)index, lease);
        return 0;
    }

    /* A name may have moved. For clients that are held, the health checks look it up instead. */
    if (pool->holds || !lookups.is_older)
        return -ENOENT;
    refresh_names(pool, search, search->began_ms, now_ms);
    if (search->give_up_after_ms == 0)
        search->give_up_after_ms = (uint32_t)waited_ms + FRESH_WAIT_MS;
    return waited_ms < search->give_up_after_ms ? -EAGAIN : -ENOENT;
}

int choose_server(struct pool *pool, const union endpoint *client, uint64_t patience_ms,
                  struct search *search, struct lease *lease)
{
    pthread_mutex_lock(&pool->lock);
    if (search->tries == 0)
        search->failure_count = pool->failure_count;
    int result =
        search->tries < TRIES_MAX ? choose(pool, client, patience_ms, search, lease) : -ENOENT;
    search->tries = (uint16_t)(search->tries + (result == 0));
    pthread_mutex_unlock(&pool->lock);
    return result;
}

void choose_note_attempt(const struct lease *lease, const char *cause)
{
    pthread_mutex_lock(&lease->upstream->pool->lock);
    server_note_attempt(lease->server, cause);
    pthread_mutex_unlock(&lease->upstream->pool->lock);
}

void choose_note_too_early(const struct lease *lease)
{
    pthread_mutex_lock(&lease->upstream->pool->lock);
    server_require_check(lease->server);
    pthread_mutex_unlock(&lease->upstream->pool->lock);
}

bool choose_has_checked_server(struct pool *pool)
{
    bool found = false;
    pthread_mutex_lock(&pool->lock);
    for (size_t i = 0; i < pool->count; i++) {
        const struct upstream *upstream = pool->listed[i];
        if (!upstream_is_drained(upstream) && !(upstream->backup && awaits_first_check(pool)))
            SERVERS_EACH (server, upstream)
                found |= is_checked(server);
    }
    pthread_mutex_unlock(&pool->lock);
    return found;
}
