/*
 * A group of loops that share one clock and one deadline, and end together. Any thread, inside or
 * outside a loop.
 *
 * The group ends quietly when, at one instant, every loop has finished and no task has run for the
 * quiet period. Until then every loop takes tasks, so one posted between loops is never refused
 * early. tests/model/loops.pml checks this.
 */
#pragma once

#include "loop/loop.h"

enum group_ending { GROUP_RUNNING, GROUP_QUIET, GROUP_TIMEOUT, GROUP_FORCED };

struct group {
    const char *name;
    struct loop *loops;
    size_t count;

    pthread_mutex_t lock;
    pthread_cond_t changed;
    size_t started, terminated;
    bool stopping;
    uint64_t stop_ms, quiet_period_ms;

    /* Written under the lock. */
    _Atomic uint64_t deadline_ms;
    _Atomic enum group_ending ending;

    _Atomic size_t holds;
};

/* Returns 0 or a negative errno. */
int group_init(struct group *group, const char *name, size_t count);

/* Starts the threads. Doing so again, or after a stop, changes nothing. */
int group_start(struct group *group);

/*
 * Begins the drain, and returns at once; group_wait() waits for its end. Only the first call
 * counts. Loops that have not started are started, so that their tasks and hooks run. Returns
 * -EINVAL for a negative quiet period, or a timeout below it.
 */
int group_stop(struct group *group, int64_t quiet_period_ms, int64_t timeout_ms);

/* Brings the timeout of a stopping group forward. A later one changes nothing. */
void group_shorten(struct group *group, uint64_t deadline_ms);

/* Ends a stopping group now, for that reason unless it has ended already. */
void group_cut(struct group *group, enum group_ending ending);

/* Waits until a stopping group has ended, which even stuck loops cannot delay. Says how. */
enum group_ending group_wait_for_ending(struct group *group);

/* Returns 0 once every loop has terminated, -ETIMEDOUT, or -EDEADLK from one of those loops. */
int group_wait(struct group *group, uint64_t deadline_ms);

/* No loop finishes while the group is held: for work that may yet be sent to any of them. */
void group_hold(struct group *group);
void group_release(struct group *group);

/* Only once group_wait() has returned 0, and nobody will post again. */
void group_free(struct group *group);

/*
 * For a loop's thread that called exit(): abandons the callback that it was in, and runs the loop
 * until it terminates. Returns at once if that has happened too often for the stack to bear.
 */
void group_reenter(struct loop *loop);
