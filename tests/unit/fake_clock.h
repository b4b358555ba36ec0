/*
 * A clock that moves only when the test says so, and a way to run a real reactor by it, without
 * sleeping. For tests that have one thread.
 */
#pragma once

#include "unit.h"

#include "base/clock.h"
#include "loop/reactor.h"

enum { FAKE_START_MS = 1000000, FAKE_TURNS_MAX = 10000 };

/* Adding to this runs nothing, as if the process had been suspended. */
static uint64_t fake_now_ms = FAKE_START_MS;

int __wrap_clock_gettime(clockid_t clock, struct timespec *now)
{
    (void)clock;
    *now = (struct timespec){.tv_sec = (time_t)(fake_now_ms / 1000),
                             .tv_nsec = (long)(fake_now_ms % 1000) * 1000000};
    return 0;
}

static inline void fake_clock_start(struct reactor *reactor)
{
    fake_now_ms = FAKE_START_MS;
    assert_int_equal(clock_now_ms(), FAKE_START_MS);
    assert_int_equal(reactor_init(reactor), 0);
}

/* Polls, and runs each job that is due once. Returns whether there was one. */
static inline bool fake_clock_take_turn(struct reactor *reactor)
{
    bool ran = false;
    reactor_wait(reactor, 0);
    reactor_begin_jobs(reactor);
    while (reactor_run_job(reactor))
        ran = true;
    return ran;
}

/* Runs jobs until none is left, while no time passes. A job that spins fails the test. */
static inline void fake_clock_run_jobs(struct reactor *reactor)
{
    int turns = 0;
    while (fake_clock_take_turn(reactor))
        assert_true(++turns < FAKE_TURNS_MAX);
}

/* Stops at each timer on the way. A job that has set none does not run, however long the span. */
static inline void fake_clock_advance(struct reactor *reactor, uint64_t span_ms)
{
    uint64_t end_ms = fake_now_ms + span_ms;
    fake_clock_run_jobs(reactor);
    while (fake_now_ms < end_ms) {
        const struct heap_node *next = reactor->timers.least;
        fake_now_ms = next ? MIN(next->key, end_ms) : end_ms;
        fake_clock_run_jobs(reactor);
    }
}
