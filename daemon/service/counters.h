/*
 * What is counted for each service. Each set of counters has one writing thread, so adding needs no
 * locked instruction; any thread may read.
 */
#pragma once

#include <stdatomic.h>
#include <stdint.h>

#include "base/list.h"

/* The upper bounds of the histogram of requests' durations. One more bucket has no bound. */
enum { DURATION_BOUNDS = 12 };
extern const uint32_t duration_bounds_ms[DURATION_BOUNDS];

/* The order is part of the hand-over format. */
enum counter {
    COUNTER_ACCEPTED,
    COUNTER_DENIED,
    COUNTER_CLOSED,
    COUNTER_CLOSED_ON_SILENCE,
    COUNTER_CUT,
    COUNTER_BYTES_RECEIVED,
    COUNTER_BYTES_SENT,
    COUNTER_BYTES_UNSENT,
    COUNTER_BYTES_REFUSED,
    COUNTER_MESSAGES,
    COUNTER_CLOSED_ON_GUESS,
    COUNTER_NO_UPSTREAM,
    COUNTER_ABORTED,
    COUNTER_NOT_FOLLOWED,
    COUNTER_REQUESTS_BEGUN,
    COUNTER_REQUESTS_ANSWERED,
    COUNTER_REQUESTS_UNANSWERED,
    COUNTER_DURATION_MS,
    COUNTER_FIRST_BUCKET,
    COUNTER_LAST_BUCKET = COUNTER_FIRST_BUCKET + DURATION_BOUNDS,
    COUNTER_CONNECTS_FAILED,
    COUNTER_HOLD_TIMEOUTS,
    COUNTER_DETACHED,
    COUNTER_REPLAYS_FAILED,
    COUNTER_TLS_HANDSHAKES,
    COUNTER_TLS_RESUMED,
    COUNTER_TLS_HANDSHAKES_FAILED,
    COUNTER_OUTBOUND,
    COUNTER_TRUNCATED,
    COUNTER_KILLED,
    COUNTERS,
};

struct counters {
    _Atomic uint64_t values[COUNTERS];
    struct list link; /* See stats.h. */
    bool background;
};

struct totals {
    uint64_t values[COUNTERS];
};

/* The parts of the histogram have none. */
extern const struct counter_label {
    const char *name, *help;
} counter_labels[COUNTERS];

static inline void counters_add(struct counters *counters, enum counter counter, uint64_t amount)
{
    _Atomic uint64_t *value = &counters->values[counter];
    atomic_store_explicit(value, atomic_load_explicit(value, memory_order_relaxed) + amount,
                          memory_order_relaxed);
}

/* Counts a request as answered, after that long. */
void counters_add_answer(struct counters *counters, uint32_t duration_ms);

void totals_add(struct totals *totals, const struct counters *counters);
void totals_add_totals(struct totals *totals, const struct totals *more);

/* Whether any channel was cut, aborted, closed on a guess, or left without an upstream, or any
 * message truncated. */
bool totals_show_loss(const struct totals *totals);
