/*
 * The workers: the group of loops on which channels live. A struct worker belongs to its own
 * thread.
 */
#pragma once

#include "io/stream.h"
#include "loop/group.h"
#include "service/drain_params.h"

struct channel;
struct service_worker;

/* The size of the pipe and of one read: the most that is kept for a peer who stops reading. */
enum { WORKER_READ_BYTES = 512 * 1024 };

struct worker {
    struct loop *loop;
    size_t index;
    struct scratch scratch;  /* Every channel reads into this, so an idle one needs no buffer. */
    struct channel *current; /* The channel whose job is running. */
};

/* What a worker does with its channels, which this layer cannot see; see channel/channels.h. */
struct worker_hooks {
    void (*on_init)(struct worker *worker); /* Before its thread starts. */
    /* As in struct loop. */
    void (*on_drain)(struct loop *loop), (*on_cut)(struct loop *loop);
    void (*on_reenter)(struct loop *loop);
    /* The service has a new drain, or new limits. */
    void (*on_service_changed)(struct service_worker *service_worker);
};

extern struct workers {
    struct group group;
    struct worker *each;
    const struct worker_hooks *hooks;
    bool running;                    /* workers_start() has succeeded. */
    struct drain_params drain;       /* Of the process. Set by workers_stop(). */
    atomic_bool unready;             /* From the first moment of a stop. */
    atomic_bool draining;            /* From the end of its delay, before the loops are told. */
    _Atomic uint64_t tasks_too_late; /* Posted for channels that had been handed over. */
} workers;

static inline struct worker *worker_of(const struct loop *loop)
{
    return &workers.each[loop - workers.group.loops];
}

/* Returns 0 or a negative errno. */
int workers_start(size_t count, const struct worker_hooks *hooks);

/*
 * These wait for each worker, so a worker must not call them. They return whether all answered by
 * the deadline. The first runs `fn` on each, as loop_call() does, with its struct worker.
 */
bool workers_call(void (*fn)(void *worker), uint64_t deadline_ms);
/* Each has then run its tasks so far, and so has seen every earlier change to a service. */
bool workers_catch_up(uint64_t deadline_ms);

/* How long a command waits for that. A stuck worker must not hold up the command as well. */
enum { WORKERS_CATCH_UP_MS = 1000 };

/* Drains every channel by `drain`, and stops the group with the given times. */
void workers_stop(struct drain_params drain, uint64_t quiet_period_ms, uint64_t timeout_ms);

/*
 * After that: adds a second drain, which may end sooner. Channels take it up at the next
 * services_wake_channels(). Never blocks.
 */
void workers_shorten_drain(struct drain_params drain);
struct drain_params workers_shorter_drain(void); /* All zeroes until then. */
