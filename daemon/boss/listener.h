/*
 * A listening socket. It belongs to one thread at a time: first to whoever makes it, and after
 * boss_add() to the boss.
 *
 * Inherited listeners are those that exist already: from systemd, from the previous process, or
 * copies of the boss's. A service takes those that match it and binds only the rest, so that no
 * waiting client is lost.
 */
#pragma once

#include "service/service.h"

enum listener_state {
    LISTENER_ACCEPTING,
    LISTENER_PARKED,   /* systemd's socket of a drained service: clients wait in its queue. */
    LISTENER_EMPTYING, /* Taking the clients that wait, to close after the last. */
};

struct listener {
    struct list link;
    struct watch watch;
    uint64_t id; /* The socket's inode, which is the same in every copy and every process. */
    union endpoint address;
    bool activated;               /* A socket unit holds it too, so it must never be shut down. */
    char name[SERVICE_NAME_SIZE]; /* What that unit calls it. */
    struct service *service;

    /* The boss's. */
    enum listener_state state;
    const struct service_config *config;
    struct job job;
    struct timer timer;
    bool watched, complained;
    uint64_t retry_ms, give_up_ms;
    /* While it is emptying. */
    size_t clients_owed;      /* Were in the queue when that began, and must be accepted. */
    size_t clients_tolerated; /* How many later arrivals may still be accepted. */
    size_t clients_published; /* How many of its service's `queued` are this listener's. */
};

/*
 * Adds a socket to the list, unless it is there. `name` is NULL if no socket unit holds it. Takes
 * the descriptor even on failure. Returns 0, -ENOTSOCK, -ENOTCONN if it is not listening, or
 * -ENOMEM.
 */
int listeners_add(struct list *inherited, int fd, const char *name);

enum listening {
    LISTEN_FULLY,
    LISTEN_WITHOUT_BINDING,   /* To find out what a service would take. */
    LISTEN_ONLY_IF_ACTIVATED, /* For a drained service. */
};

/*
 * Adds a service's listeners to `listeners`, and changes no inherited socket. May block on a
 * name. Returns 0, or a negative errno after adding a line to `problems`.
 */
int listeners_plan(const struct config *all, const struct service_config *config,
                   enum listening listening, struct list *inherited, struct list *listeners,
                   struct buffer *problems);

/* Closes this copy only. */
void listener_free(struct listener *listener);
void listeners_free(struct list *listeners);

static inline struct listener *listener_of(struct list *link)
{
    return CONTAINER_OF(link, struct listener, link);
}
