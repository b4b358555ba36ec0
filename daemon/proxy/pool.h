/*
 * A proxy service's pool: its upstreams, as the config names them, and each one's servers, which
 * are the addresses that its name stands for. This is only the data, for the files of proxy/ that
 * work on it.
 *
 * Any thread. One lock for each service covers all of it, and nothing blocks under that. An
 * upstream that a reload drops, or a server that a look-up drops, lives on for as long as it is in
 * use.
 */
#pragma once

#include "io/lookup.h"
#include "io/outbound.h"
#include "proxy/balance.h"
#include "service/service.h"
#include "service/snapshot.h"

struct server {
    struct list link;
    struct upstream *upstream;
    union socket_address address;  /* Constant, as is `text`. */
    char text[ENDPOINT_TEXT_SIZE]; /* Empty unless the upstream is a name. */
    bool current;                  /* The name still stands for it. */
    size_t channels;

    enum health health;
    bool needs_check; /* Only a check that passes can bring it back into use. */
    bool checking;
    unsigned failed_checks;  /* In a row. */
    uint64_t failure_number; /* Of its latest failure, among the pool's. */
    uint64_t avoid_until_ms;
    uint64_t
        checked_ms; /* When a check last ended; or a client connected, if that proves as much. */
};

struct upstream {
    struct list link;
    struct pool *pool;
    struct lookup lookup;
    uint32_t lookup_version; /* Of the answer that `servers` follows. */
    bool unresolved;         /* Its name has been looked up, and has never had an address. */
    struct list servers;
    size_t channels;
    bool listed, backup, logged_down;
    struct drain_params drain;
};

struct pool {
    struct service *service;
    struct health_checks *checks; /* See health.h. Constant, as is the next. */
    struct async *wake_checks;

    pthread_mutex_t lock;
    struct list all;
    struct upstream *listed[UPSTREAMS_MAX];
    size_t count, turn;
    uint64_t failure_count;
    uint64_t asked_ms; /* When somebody last asked whether it is ready. */

    /* From the config. */
    enum balance balance;
    bool holds;      /* Clients can wait, so a server that has failed gets none until it passes. */
    bool checks_ask; /* A check asks in the protocol, so that a connection proves less. */
    bool checks_first; /* A new server needs a check too. */
    bool checks_regularly;
    uint64_t avoid_ms; /* How long a server is avoided after a failure. */

    /* Outside the lock. */
    _Atomic size_t held;
    _Atomic uint64_t hold_paused_ms; /* See hold.c. */
    atomic_bool warned_not_followed;
};

/* What a channel has taken. `server` may be NULL after a hand-over. */
struct lease {
    struct upstream *upstream;
    struct server *server;
};

/* NOLINTBEGIN(bugprone-macro-parentheses): `at` is a name to declare. */
#define SERVERS_EACH(at, upstream)                                                                 \
    for (struct server *at = server_after(upstream, &(upstream)->servers); at;                     \
         at = server_after(upstream, &at->link))
/* NOLINTEND(bugprone-macro-parentheses) */

/* The next current one, or NULL. */
static inline struct server *server_after(const struct upstream *upstream, const struct list *link)
{
    while ((link = link->next) != &upstream->servers)
        if (CONTAINER_OF(link, struct server, link)->current)
            return CONTAINER_OF(link, struct server, link);
    return NULL;
}

static inline struct pool *pool_of(const struct service *service)
{
    return service->state;
}

static inline const char *upstream_text(const struct upstream *upstream)
{
    return upstream->lookup.target.text;
}

static inline bool upstream_is_name(const struct upstream *upstream)
{
    return upstream->lookup.target.kind == TARGET_NAME;
}

static inline bool upstream_is_drained(const struct upstream *upstream)
{
    return upstream->drain.start_ms != 0;
}
