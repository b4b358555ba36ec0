/* Scheduled tasks, one-off and repeating. The loop's own thread only. */
#pragma once

#include "loop/loop.h"

enum schedule_flags {
    SCHEDULE_REPEAT = 1,
    SCHEDULE_RUN_AT_DRAIN = 2,
};

/*
 * Returns an id above 0, or a negative errno: -ESHUTDOWN once the loop has been told of the drain.
 * `owner` may be NULL.
 */
int64_t schedule_add(struct loop *loop, struct task_owner *owner, uint64_t delay_ms, unsigned flags,
                     void (*fn)(void *), void *arg);

/* Returns 0 or -ENOENT. */
int schedule_cancel(struct loop *loop, int64_t id);

/* Cancels the tasks of `owner`, or with NULL everyone's. Those that asked to, run now. */
void schedule_drain(struct loop *loop, struct task_owner *owner);

/* Runs those of `owner` that asked to be run at the drain, now, even if it is paused. Returns
 * whether there is any. */
bool schedule_run_early(struct loop *loop, struct task_owner *owner);

/* Cancels the tasks of `owner`, whatever they asked for. */
void schedule_cancel_all(struct loop *loop, struct task_owner *owner);

/* At the timeout. Those that asked to be run at the drain count as dropped. */
void schedule_drop_all(struct loop *loop);
