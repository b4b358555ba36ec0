/*
 * The addresses of one target. A name is looked up on a thread of its own, since getaddrinfo() can
 * be neither hurried nor cancelled, and the last good answer stands meanwhile. Any thread; nothing
 * here blocks.
 */
#pragma once

#include <pthread.h>

#include "base/address.h"

struct lookup {
    /* Constant. */
    struct target target;
    const char *service;         /* For the log. */
    const struct target *listen; /* Addresses that reach this are dropped: they would be a loop. */

    pthread_mutex_t lock;
    bool running;
    uint64_t interval_ms, due_ms;
    union endpoint endpoints[TARGET_ENDPOINTS_MAX];
    size_t endpoint_count;
};

union socket_address {
    struct sockaddr any;
    union endpoint endpoint;
    struct sockaddr_un path;
};

void lookup_init(struct lookup *lookup, const struct target *target, const char *service,
                 const struct target *listen);

/* Looks a name up now, and again whenever an answer older than `interval_ms` is used. */
void lookup_refresh(struct lookup *lookup, uint64_t interval_ms);

/* Returns the size of the index-th address; 0 past the last; -EAGAIN during the first look-up. */
int lookup_get_address(struct lookup *lookup, size_t index, union socket_address *address);

/* Whether it is a name for which no look-up has worked yet. */
bool lookup_is_unresolved(struct lookup *lookup);

/* It must not be freed while this is true. */
bool lookup_is_running(struct lookup *lookup);
