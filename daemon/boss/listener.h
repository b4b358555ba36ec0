/*
 * A listening socket. It belongs to one thread at a time: first to whoever makes it, and after
 * boss_add() to the boss.
 *
 * Inherited listeners are those that exist already: from systemd, from the previous process, or
 * copies of the boss's.
 */
#pragma once

#include "boss/socket_file.h"
#include "service/service.h"

enum { LISTENER_TEXT_SIZE = 128 };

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
    struct socket_file file;      /* If the address is of the unix family. */
    bool activated;               /* A socket unit holds it too, so it must never be shut down. */
    char name[SERVICE_NAME_SIZE]; /* What that unit calls it. */
    bool is_dual_stack; /* A unit's "ListenStream=PORT": one socket, on [::], for both families. */

    /* From the plan. */
    struct service *service;
    sa_family_t family; /* The one that its service asked of a dual-stack socket, or AF_UNSPEC. */
    bool is_claimed;    /* A service has taken a copy of this inherited one. */
    bool is_unchanged;  /* Its service is accepting on another copy already. */
    bool is_fresh;      /* Just bound, so freeing it removes its file. */
    bool has_lost_file; /* No client can find it, so it is only to be emptied. */

    /* The boss's. */
    enum listener_state state;
    const struct service_config *config;
    struct job job;
    struct timer timer;
    bool watched, complained;
    bool is_latest; /* It came with the last boss_add(). */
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

/* The same with a new descriptor for the original's socket. Returns 0 or a negative errno. */
int listeners_add_copy(struct list *listeners, const struct listener *original);

/* Each binds a socket and adds it to `listeners`. Returns 0 or a negative errno. */
int listeners_bind_tcp(struct list *listeners, const struct service_config *config,
                       const union endpoint *address, struct list *inherited);
int listeners_bind_unix(struct list *listeners, const struct service_config *config,
                        const struct sockaddr_un *address);

struct listener *listeners_find(struct list *listeners, uint64_t id);

const char *listener_format(const struct listener *listener, char text[LISTENER_TEXT_SIZE]);

/* Closes this copy only. */
void listener_free(struct listener *listener);
void listeners_free(struct list *listeners);

static inline bool listener_is_unix(const struct listener *listener)
{
    return listener->address.any.sa_family == AF_UNIX;
}

static inline struct listener *listener_of(struct list *link)
{
    return CONTAINER_OF(link, struct listener, link);
}
