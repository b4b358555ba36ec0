/*
 * A loop: one thread, one reactor, a mailbox, scheduled tasks, shutdown hooks, and a state that
 * only moves forward. Loops are made, started and stopped as a group (group.h).
 *
 * The mailbox takes two kinds of mail from any thread, and runs it in order of posting:
 *   a task   is a handler's work. It is counted, bounded, and starts the quiet period again. Once
 *            taken it runs exactly once, or is dropped at the timeout and counted.
 *   an internal task  is lulld's own housekeeping. Once taken it always runs, even at the timeout.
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
    LOOP_SHUT_DOWN, /* Takes no mail. */
    LOOP_TERMINATED,
};

/* Whose tasks they are, posted or scheduled. While it is paused they wait, in their order. */
struct task_owner {
    size_t pauses;
    struct list task, jobs;
};

/* The poster owns the memory, and may free it in `run` or `drop`. */
struct task {
    struct list link;
    void (*run)(struct task *task);
    void (*drop)(
        struct task *task);   /* A task's: called instead of `run`. NULL makes an internal task. */
    struct task_owner *owner; /* A task's; may be NULL. */
};

struct loop {
    struct group *group;
    struct hooks hooks;

    /* Optional; set before the start. Called on the loop's thread. */
    void (*on_drain)(struct loop *loop);   /* The drain has begun. */
    void (*on_cut)(struct loop *loop);     /* Shut down: queue jobs that end whatever is left. */
    void (*on_reenter)(struct loop *loop); /* Each time loop_reenter() abandons a callback. */

    /* The loop's thread only. */
    struct reactor reactor;
    struct list batch;     /* Mail taken from the mailbox and not yet run. */
    struct list scheduled; /* See schedule.h. */
    void *scheduled_by_id;
    size_t holds; /* Channels and the like, which keep the loop from finishing. */
    bool draining, cut, in_task;
    unsigned reentries;

    /* Under the lock. Anyone may read `state` without it. */
    pthread_mutex_t lock;
    _Atomic enum loop_state state;
    struct list queue;
    bool finished; /* The hooks have run, and nothing was left to do at the end of the last turn. */

    /* For any thread to read. */
    _Atomic uint64_t tasks_pending; /* Taken and not yet finished or dropped. */
    _Atomic uint64_t tasks_run, tasks_dropped, last_task_ms;
    _Atomic uint64_t busy_since_ms; /* CLOCK_NEVER while it waits. */
    const char *_Atomic activity;   /* What it is busy with, for the log. */
};

/* The calling thread's loop, or NULL. */
struct loop *loop_current(void);

/* Returns 0, -ESHUTDOWN, or for a task -EAGAIN at LOOP_TASKS_MAX. Any thread. */
int loop_post(struct loop *loop, struct task *task);

/*
 * Counts a task that will reach the loop later, so that the loop waits for it. Returns as
 * loop_post() does. loop_post_reserved() then fails only if the timeout came first, and counted it
 * as dropped. loop_cancel_reservation() takes the promise back. Any thread.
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

/*
 * For a loop's thread that called exit(): gives up the callback that it was in, and runs the loop
 * until it terminates. Returns at once if that has happened too often for the stack to bear.
 */
void loop_reenter(struct loop *loop);

/* For group.c and schedule.c. */
int loop_init(struct loop *loop, struct group *group);
void loop_run(struct loop *loop);
void loop_advance_state(struct loop *loop, enum loop_state state); /* Under the loop's lock. */
void loop_begin_task(struct loop *loop);
void loop_end_task(struct loop *loop);
