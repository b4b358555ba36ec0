#include "lifecycle/stop.h"

#include <errno.h>
#include <signal.h>
#include <sys/eventfd.h>

#include "base/clock.h"
#include "base/thread.h"
#include "channel/worker.h"

struct latch stop_changed, stop_forced;

static struct {
    pthread_mutex_t lock;
    pthread_cond_t changed;
    int fd;
    bool held, handed_over;
    pid_t heir;
    const char *cause;
    uint64_t requested_ms, forced_ms;
    struct shutdown_times configured;
    int64_t quiet_period_ms, timeout_ms; /* The request's own, or -1. */
} state = {.lock = PTHREAD_MUTEX_INITIALIZER,
           .changed = PTHREAD_COND_INITIALIZER,
           .forced_ms = CLOCK_NEVER,
           .configured.timeout_ms = 15000}; /* In case reading the config never ends. */

int stop_init(void)
{
    state.fd = eventfd(0, EFD_CLOEXEC);
    return state.fd < 0 ? -errno : 0;
}

int stop_fd(void)
{
    return state.fd;
}

/* Under the lock. */
static struct stop work_out_facts(void)
{
    struct stop stop = {.cause = state.cause,
                        .times = state.configured,
                        .start_ms = CLOCK_NEVER,
                        .deadline_ms = CLOCK_NEVER,
                        .forced = state.forced_ms != CLOCK_NEVER,
                        .handed_over = state.handed_over};
    if (!stop.cause)
        return stop;
    struct shutdown_times *times = &stop.times;
    if (state.timeout_ms >= 0)
        times->timeout_ms = state.timeout_ms;
    if (state.quiet_period_ms >= 0)
        times->quiet_period_ms = state.quiet_period_ms;
    times->quiet_period_ms = MIN(times->quiet_period_ms, times->timeout_ms);
    if (stop.handed_over)
        times->delay_ms = 0;
    stop.start_ms = MIN(state.requested_ms + (uint64_t)times->delay_ms, state.forced_ms);
    stop.deadline_ms = MIN(stop.start_ms + (uint64_t)times->timeout_ms, state.forced_ms);
    return stop;
}

struct stop stop_facts(void)
{
    pthread_mutex_lock(&state.lock);
    struct stop stop = work_out_facts();
    pthread_mutex_unlock(&state.lock);
    return stop;
}

static void announce_and_unlock(void)
{
    if (state.cause && state.heir)
        kill(state.heir, state.forced_ms == CLOCK_NEVER ? SIGTERM : SIGQUIT);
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

void lull_stop(void)
{
    stop_request("handler");
}

void stop_share_with(pid_t heir)
{
    pthread_mutex_lock(&state.lock);
    state.heir = heir;
    announce_and_unlock();
}

void stop_after_handover(const char *cause)
{
    pthread_mutex_lock(&state.lock);
    state.heir = 0;
    state.handed_over = true;
    note_request(cause, -1, -1);
    announce_and_unlock();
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
    latch_trip(&stop_forced);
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
    struct stop stop = work_out_facts();
    pthread_mutex_unlock(&state.lock);
    return stop;
}

struct stop stop_await_start(void)
{
    pthread_mutex_lock(&state.lock);
    struct stop stop;
    while (clock_now_ms() < (stop = work_out_facts()).start_ms)
        thread_wait(&state.changed, &state.lock, stop.start_ms);
    pthread_mutex_unlock(&state.lock);
    return stop;
}
