/*
 * The one clock. Every moment in lulld is CLOCK_MONOTONIC in milliseconds, so a deadline means the
 * same on every thread and in the next process. Any thread.
 */
#pragma once

#include <limits.h>
#include <stdint.h>
#include <sys/param.h> /* MIN and MAX */
#include <time.h>

#define CLOCK_NEVER UINT64_MAX
#define CLOCK_DELAY_MAX_MS ((uint64_t)INT64_MAX / 2) /* So that adding one cannot overflow. */

static inline uint64_t clock_now_us(void)
{
    struct timespec now;
    clock_gettime(CLOCK_MONOTONIC, &now);
    return (uint64_t)now.tv_sec * 1000000 + (uint64_t)now.tv_nsec / 1000;
}

static inline uint64_t clock_now_ms(void)
{
    return clock_now_us() / 1000;
}

/* The moment at which a delay ends. Rounded up, so that a timer is never early. */
static inline uint64_t clock_after_ms(uint64_t delay_ms)
{
    return (clock_now_us() + 999) / 1000 + MIN(delay_ms, CLOCK_DELAY_MAX_MS);
}

/* The time from one moment to another; 0 if that is backwards. */
static inline uint64_t clock_span_ms(uint64_t from_ms, uint64_t to_ms)
{
    return to_ms > from_ms ? to_ms - from_ms : 0;
}

/* A deadline as poll() wants it. */
static inline int clock_poll_timeout(uint64_t deadline_ms)
{
    if (deadline_ms == CLOCK_NEVER)
        return -1;
    uint64_t left_ms = clock_span_ms(clock_now_ms(), deadline_ms);
    return (int)MIN(left_ms, INT_MAX);
}

/* When to look again at something that gives no event, having waited for it since `since_ms`. */
static inline uint64_t clock_backoff_ms(uint64_t since_ms, uint64_t now_ms)
{
    return now_ms + 1 + clock_span_ms(since_ms, now_ms) / 4;
}
