/*
 * A loop: one thread, one reactor, a queue of tasks, scheduled tasks, shutdown hooks, and a state
 * that only moves forward. Loops are made, run and stopped as a group (group.h).
 *
 * Any thread may post a task, and tasks run in the order of posting. A handler's task is counted,
 * is bounded in number, and starts the quiet period again; it runs exactly once, or is dropped at
 * the timeout and counted. An internal task, which has no `drop`, is lulld's own housekeeping, and
 * always runs, even at the timeout.
 *
 * Lock order: a group's lock, then its loops' locks by index.
 */
#pragma once

#include <pthread.h>
#include <stdatomic.h>

#include "loop/hooks.h"
#include "loop/reactor.h"

enum { LOOP_TASKS_MAX = 65536 };

enum loop_state {
    LOOP_NOT_STARTED,
    LOOP_STARTED,
    LOOP_SHUTTING_DOWN,
    LOOP_SHUT_DOWN, /* Takes no tasks. */
    LOOP_TERMINATED,
};

/* Lets one service's tasks be paused. The lists hold its posted and scheduled ones meanwhile. */
struct task_owner {
    size_t pauses;
    _Atomic size_t early; /* Those of schedule_run_early(), until they have run. For any thread. */
    struct list posted, jobs;
};

/* The poster owns the memory, and may free it in `run` or `drop`. */
struct task {
    struct list link;
    void (*run)(struct task *task);
    void (*drop)(struct task *task); /* Called instead of `run`. NULL for an internal task. */
    struct task_owner *owner;        /* May be NULL. */
};

struct loop {
    struct group *group;
    struct hooks hooks;

    /* Optional; set before the start. Called on the loop's thread. */
    void (*on_drain)(struct loop *loop);   /* The drain has begun. */
    void (*on_cut)(struct loop *loop);     /* Shut down: queue jobs that end whatever is left. */
    void (*on_reenter)(struct loop *loop); /* Each time group_reenter() abandons a callback. */

    /* The loop's thread only. */
    struct reactor reactor;
    struct list taken;     /* Tasks taken from the queue and not yet run. */
    struct list scheduled; /* See schedule.h. */
    void *scheduled_by_id;
    size_t holds; /* Channels and the like, which keep the loop from finishing. */
    bool draining, cut, in_task;
    struct task_owner *early_owner; /* Whose `early` counts the task that is running; or NULL. */
    unsigned reentries;

    /* Under the lock. Anyone may read `state` without it. */
    pthread_mutex_t lock;
    _Atomic enum loop_state state;
    struct list queue;
    bool finished; /* The hooks have run, and nothing was left to do at the end of the last turn. */

    /* For any thread to read. */
    _Atomic uint64_t tasks_pending; /* Posted and not yet finished or dropped. */
    _Atomic uint64_t tasks_run, tasks_dropped, last_task_ms;
    _Atomic uint64_t busy_since_ms; /* CLOCK_NEVER while it waits. */
    const char *_Atomic activity;   /* What it is busy with, for the log. */
};

/* The calling thread's loop, or NULL. */
struct loop *loop_current(void);

/* Returns 0, -ESHUTDOWN, or for a handler's task -EAGAIN at LOOP_TASKS_MAX. Any thread. */
int loop_post(struct loop *loop, struct task *task);

/*
 * Counts a task that will reach the loop later, so that the loop waits for it. Returns as
 * loop_post() does. loop_post_reserved() then fails only if the timeout came first, and counted it
 * as dropped. loop_cancel_reservation() undoes the reservation. Any thread.
 */
int loop_reserve_task(struct loop *loop);
int loop_post_reserved(struct loop *loop, struct task *task);
void loop_cancel_reservation(struct loop *loop);

/* The calls nest. For the loop's thread; only task_owner_init() is for any. */
void task_owner_init(struct task_owner *owner);
void loop_pause_tasks(struct task_owner *owner);
void loop_resume_tasks(struct loop *loop, struct task_owner *owner);

static inline bool task_owner_is_paused(const struct task_owner *owner)
{
    return owner && owner->pauses > 0;
}

/* Makes the loop take a turn. Any thread. */
void loop_wake(struct loop *loop);

/* ---- For group.c and schedule.c, which run the loop ---- */

#define LOOP_USUAL_ACTIVITY "a handler"

int loop_init(struct loop *loop, struct group *group);
void loop_set_current(struct loop *loop);
void loop_advance_state(struct loop *loop, enum loop_state state); /* Under the loop's lock. */

/* Moves the queue to `taken`, and returns the state that the loop had at that moment. */
enum loop_state loop_collect_tasks(struct loop *loop);
void loop_run_some_tasks(struct loop *loop);
/* Once the loop has shut down: runs the internal tasks that are left, and drops the others. */
void loop_drop_tasks(struct loop *loop);

/* Around each counted task. */
void loop_begin_task(struct loop *loop);
void loop_end_task(struct loop *loop);
