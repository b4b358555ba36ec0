/*
 * The workers: the group of loops on which channels live. A struct worker belongs to its own
 * thread, but for its atomic fields and its bell.
 */
#pragma once

#include "channel/throttle.h"
#include "io/stream.h"
#include "loop/async.h"
#include "loop/group.h"
#include "service/service.h"

/* The size of the pipe and of one read: the most that is kept for a peer who stops reading. */
enum { WORKER_READ_BYTES = 512 * 1024 };

struct worker {
    struct loop *loop;
    size_t index;
    struct scratch scratch;  /* Every channel reads into this, so an idle one needs no buffer. */
    struct channel *current; /* The channel whose job is running. */

    /* See budget.h. */
    struct heap holders; /* The channels that may be reset, by rank. */
    _Atomic size_t buffered_bytes;
    _Atomic uint64_t lowest_rank;
    struct async over_budget;

    struct throttle throttle;
};

extern struct workers {
    struct group group;
    struct worker *each;
    bool running;                    /* workers_start() has succeeded. */
    struct drain_params drain;       /* Of the process. Set by workers_stop(). */
    atomic_bool unready;             /* From the first moment of a stop. */
    atomic_bool draining;            /* From the end of its delay, before the loops are told. */
    _Atomic uint64_t tasks_too_late; /* Posted for channels that had been handed over. */
} workers;

/* Returns 0 or a negative errno. */
int workers_start(size_t count);

/* Waits until each worker has run its mail so far, or until the deadline. Not for a worker. */
void workers_catch_up(uint64_t deadline_ms);

/* Drains every channel by `order`, and stops the group with the given times. */
void workers_stop(struct drain_params drain, uint64_t quiet_period_ms, uint64_t timeout_ms);

/* After that: puts every channel under a second drain, which may end sooner. Never blocks. */
void workers_shorten_drain(struct drain_params drain);
struct drain_params workers_shorter_drain(void); /* All zeroes until then. */

/* Has every channel look at its orders and limits again. Never blocks. */
void workers_wake_channels(void);

/* Calls `visit`, which must not free it, for each channel of the calling worker. */
void worker_visit_channels(struct worker *worker, void (*visit)(struct channel *, void *),
                           void *arg);
