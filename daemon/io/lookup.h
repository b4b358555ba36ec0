/*
 * The addresses of a name. It is looked up on a thread of its own, since getaddrinfo() can be
 * neither hurried nor cancelled, and the last good answer stands meanwhile. Any thread; nothing
 * here blocks.
 */
#pragma once

#include <pthread.h>

#include "config/config.h"

struct lookup_answer {
    union endpoint endpoints[TARGET_ENDPOINTS_MAX];
    size_t count;      /* 0 until a look-up has worked, or if all are a loop. */
    uint32_t version;  /* Changes with each one that works. */
    uint64_t began_ms; /* Of the latest look-up. */
    bool running;
    bool is_stale; /* The answer had been out of date for a whole interval when that one began. */
};

struct lookup {
    /* Constant. */
    struct target target;

    pthread_mutex_t lock;
    /* Addresses that reach one of this service's own are dropped: they would be a loop. */
    const struct service_config *config;
    uint64_t interval_ms, due_ms;
    struct lookup_answer answer;
};

/* A target that is no name is never looked up, and has no answer. */
void lookup_init(struct lookup *lookup, const struct target *target,
                 const struct service_config *config);
void lookup_destroy(struct lookup *lookup);

/* Looks the name up now, and again whenever an answer older than `interval_ms` is used. */
void lookup_refresh(struct lookup *lookup, const struct service_config *config,
                    uint64_t interval_ms);

/* Starts a look-up if one is due, or if the latest began before `fresh_from_ms`. */
struct lookup_answer lookup_get(struct lookup *lookup, uint64_t fresh_from_ms);

/* It must not be destroyed while this is true. */
bool lookup_is_running(struct lookup *lookup);
