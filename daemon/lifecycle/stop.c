#include "lifecycle/stop.h"

#include <errno.h>
#include <signal.h>
#include <sys/eventfd.h>

#include "base/clock.h"
#include "base/thread.h"
#include "channel/overview.h"
#include "service/worker.h"

enum { TICK_MAX_MS = 3 * STOP_TICK_MS, CUTS_PER_MS = 5 };

struct latch stop_changed, stop_shortened;

static struct {
    pthread_mutex_t lock;
    pthread_cond_t changed;
    int fd, or_restart_fd;
    bool held, handed_over;
    pid_t successor;
    const char *cause;
    uint64_t requested_ms, forced_ms;
    uint64_t overtime_ms, ticked_ms, cutting_ms;
    struct drain_params limit;
    struct shutdown_times configured;
    int64_t quiet_period_ms, timeout_ms; /* The request's own, or -1. */
} state = {.lock = PTHREAD_MUTEX_INITIALIZER,
           .changed = PTHREAD_COND_INITIALIZER,
           .forced_ms = CLOCK_NEVER,
           .configured.timeout_ms = 15000}; /* In case reading the config never ends. */

int stop_init(void)
{
    state.fd = eventfd(0, EFD_CLOEXEC);
    if (state.fd < 0 || (state.or_restart_fd = eventfd(0, EFD_CLOEXEC)) < 0)
        return -errno;
    return 0;
}

int stop_fd(void)
{
    return state.fd;
}

int stop_or_restart_fd(void)
{
    return state.or_restart_fd;
}

void stop_expect_restart(void)
{
    eventfd_write(state.or_restart_fd, 1);
}

/* Under the lock. */
static struct stop compute_stop(void)
{
    struct stop stop = {.cause = state.cause,
                        .times = state.configured,
                        .start_ms = CLOCK_NEVER,
                        .deadline_ms = CLOCK_NEVER,
                        .forced = state.forced_ms != CLOCK_NEVER,
                        .handed_over = state.handed_over,
                        .limit = state.limit};
    if (!stop.cause)
        return stop;
    struct shutdown_times *times = &stop.times;
    if ((stop.has_own_timeout = state.timeout_ms >= 0))
        times->timeout_ms = state.timeout_ms;
    if (state.quiet_period_ms >= 0)
        times->quiet_period_ms = state.quiet_period_ms;
    times->quiet_period_ms = MIN(times->quiet_period_ms, times->timeout_ms);
    if (stop.handed_over)
        times->delay_ms = 0;
    stop.start_ms = MIN(state.requested_ms + (uint64_t)times->delay_ms, state.forced_ms);
    stop.deadline_ms = MIN(stop.start_ms + (uint64_t)times->timeout_ms, state.forced_ms);
    if (stop.limit.start_ms)
        stop.deadline_ms = MIN(stop.deadline_ms, stop.limit.start_ms + stop.limit.timeout_ms);
    return stop;
}

struct stop stop_get(void)
{
    pthread_mutex_lock(&state.lock);
    struct stop stop = compute_stop();
    pthread_mutex_unlock(&state.lock);
    return stop;
}

uint64_t stop_overtime_ms(void)
{
    size_t channels = overview_channels();
    pthread_mutex_lock(&state.lock);
    uint64_t now_ms = clock_now_ms(), deadline_ms = compute_stop().deadline_ms;
    if (now_ms >= deadline_ms)
        state.cutting_ms = MAX(state.cutting_ms, channels / CUTS_PER_MS);
    uint64_t tick_ms = clock_span_ms(MAX(state.ticked_ms, deadline_ms), now_ms);
    state.overtime_ms += MIN(tick_ms, TICK_MAX_MS);
    state.ticked_ms = now_ms;
    uint64_t overtime_ms = clock_span_ms(state.cutting_ms, state.overtime_ms);
    pthread_mutex_unlock(&state.lock);
    return overtime_ms;
}

bool stop_wait_for(bool (*is_done_by)(uint64_t deadline_ms), uint64_t timeout_ms,
                   uint64_t overtime_ms)
{
    for (uint64_t waited_ms = 0; waited_ms < timeout_ms && stop_overtime_ms() < overtime_ms;
         waited_ms += STOP_TICK_MS)
        if (is_done_by(clock_now_ms() + STOP_TICK_MS))
            return true;
    return is_done_by(0);
}

static void announce_and_unlock(void)
{
    if (state.cause && state.successor)
        kill(state.successor, state.forced_ms == CLOCK_NEVER ? SIGTERM : SIGQUIT);
    pthread_cond_broadcast(&state.changed);
    pthread_mutex_unlock(&state.lock);
    latch_trip(&stop_changed);
}

/* Under the lock. */
static bool note_request(const char *cause, int64_t quiet_period_ms, int64_t timeout_ms)
{
    if (state.cause)
        return false;
    state.cause = cause;
    state.requested_ms = clock_now_ms();
    state.quiet_period_ms = quiet_period_ms;
    state.timeout_ms = timeout_ms;
    workers.unready = !state.handed_over;
    eventfd_write(state.fd, 1);
    eventfd_write(state.or_restart_fd, 1);
    return true;
}

void stop_configure(const struct shutdown_times *times)
{
    pthread_mutex_lock(&state.lock);
    state.configured = *times;
    announce_and_unlock();
}

bool stop_request_within(const char *cause, int64_t quiet_period_ms, int64_t timeout_ms)
{
    pthread_mutex_lock(&state.lock);
    bool first = note_request(cause, quiet_period_ms, timeout_ms);
    announce_and_unlock();
    return first;
}

void stop_request(const char *cause)
{
    stop_request_within(cause, -1, -1);
}

void stop_share_with(pid_t successor)
{
    pthread_mutex_lock(&state.lock);
    state.successor = successor;
    announce_and_unlock();
}

bool stop_after_handover(const char *cause)
{
    pthread_mutex_lock(&state.lock);
    state.successor = 0;
    state.handed_over = true;
    bool first = note_request(cause, -1, -1);
    announce_and_unlock();
    return first;
}

void stop_after_failure(void)
{
    stop_after_handover("failure"); /* Either way, no client is this process's to wait for. */
}

void stop_force(const char *cause)
{
    pthread_mutex_lock(&state.lock);
    note_request(cause, -1, -1);
    state.forced_ms = MIN(state.forced_ms, clock_now_ms());
    announce_and_unlock();
    latch_trip(&stop_shortened);
}

void stop_limit(struct drain_params drain)
{
    pthread_mutex_lock(&state.lock);
    if (!state.limit.start_ms ||
        drain.start_ms + drain.timeout_ms < state.limit.start_ms + state.limit.timeout_ms)
        state.limit = drain;
    announce_and_unlock();
    latch_trip(&stop_shortened);
}

bool stop_hold(void)
{
    pthread_mutex_lock(&state.lock);
    bool held = state.held = !state.cause;
    pthread_mutex_unlock(&state.lock);
    return held;
}

void stop_release(void)
{
    pthread_mutex_lock(&state.lock);
    state.held = false;
    pthread_cond_broadcast(&state.changed);
    pthread_mutex_unlock(&state.lock);
}

struct stop stop_await_request(void)
{
    pthread_mutex_lock(&state.lock);
    while (!state.cause || state.held)
        thread_wait(&state.changed, &state.lock, CLOCK_NEVER);
    struct stop stop = compute_stop();
    pthread_mutex_unlock(&state.lock);
    return stop;
}

struct stop stop_await_start(void)
{
    pthread_mutex_lock(&state.lock);
    struct stop stop;
    while (clock_now_ms() < (stop = compute_stop()).start_ms)
        thread_wait(&state.changed, &state.lock, stop.start_ms);
    pthread_mutex_unlock(&state.lock);
    return stop;
}
