/*
 * The request to stop, and the times that follow from it. Any thread, any number of times: the
 * first request stands, and later ones can only bring the deadline forward. shutdown.c acts on it.
 */
#pragma once

#include <sys/types.h>

#include "base/latch.h"
#include "service/service.h"

struct stop {
    const char *cause; /* NULL until a stop is requested. */
    struct shutdown_times times;
    uint64_t start_ms, deadline_ms; /* Of the drain, which follows the delay. */
    bool forced, handed_over;
    bool has_own_timeout;      /* The request gave one. */
    struct drain_params limit; /* A successor's drain, which this one must not outlast. */
};

/* How long past the deadline each thing is waited for, if it is stuck. */
enum {
    OVERTIME_THREADS_MS = 250,
    OVERTIME_PREDECESSOR_MS = 360, /* It may be waiting for threads of its own. */
    OVERTIME_GIVE_UP_MS = 400,
    OVERTIME_LOG_MS = 450,
};

extern struct latch stop_changed;   /* The result of stop_get() has changed. */
extern struct latch stop_shortened; /* The stop was forced, or given a `limit`. */

int stop_init(void);

/* Becomes readable at the request, and stays so. */
int stop_fd(void);

/* The same, but also from stop_expect_restart() on: a restart ends in a stop. */
int stop_or_restart_fd(void);
void stop_expect_restart(void);

/* Sets the configured times. They also apply to a stop that was requested already. */
void stop_configure(const struct shutdown_times *times);

void stop_request(const char *cause);

/* With times of its own; -1 keeps the config's. Returns false if it was not the first. */
bool stop_request_within(const char *cause, int64_t quiet_period_ms, int64_t timeout_ms);

/* Passes each request on to that process too, until the hand-over is done, or a call with 0. */
void stop_share_with(pid_t successor);

/* Stops with no delay or quiet period. Returns false if a stop had been requested already. */
bool stop_after_handover(const char *cause);
/* The same, for a start that has failed. */
void stop_after_failure(void);

/* Makes the deadline now. */
void stop_force(const char *cause);

/* The successor is stopping, with those times. */
void stop_limit(struct drain_params drain);

struct stop stop_get(void);

/*
 * How long the process has been running since the deadline, less the time that it is allowed for
 * resetting the channels that were then open. Call it every STOP_TICK_MS: a much longer gap is
 * taken for a pause, such as SIGSTOP or a frozen machine, and is left out.
 */
enum { STOP_TICK_MS = 10 };
uint64_t stop_overtime_ms(void);

/*
 * Calls `is_done_by` until it returns true: for up to `timeout_ms`, and until at most `overtime_ms`
 * past the deadline. Both count only time in which the process runs, so that after a pause nothing
 * is given up before it has had time to run.
 */
bool stop_wait_for(bool (*is_done_by)(uint64_t deadline_ms), uint64_t timeout_ms,
                   uint64_t overtime_ms);

/*
 * Keeps the drain from beginning, for a change that must be whole and cannot block. Returns false,
 * and holds nothing, if a stop has been requested.
 */
bool stop_hold(void);
void stop_release(void);

/* For the main thread: waits for a request, and for any stop_hold() to be released. */
struct stop stop_await_request(void);
/* After that: waits until the delay is over. */
struct stop stop_await_start(void);
