#include "loop/loop.h"

#include <errno.h>

#include "base/clock.h"
#include "loop/group.h"
#include "loop/schedule.h"

enum {
    TASKS_FOR_EACH_TURN = 256, /* A flood of tasks must leave room for the sockets. */
    TASKS_SLICE_MS = 5,
    REENTRIES_MAX = 1000,
};

static const char handler_activity[] = "a handler";

static _Thread_local struct loop *current;

struct loop *loop_current(void)
{
    return current;
}

int loop_init(struct loop *loop, struct group *group)
{
    *loop = (struct loop){.group = group,
                          .lock = PTHREAD_MUTEX_INITIALIZER,
                          .busy_since_ms = CLOCK_NEVER,
                          .activity = handler_activity};
    hooks_init(&loop->hooks);
    list_init(&loop->batch);
    list_init(&loop->scheduled);
    list_init(&loop->queue);
    return reactor_init(&loop->reactor);
}

/* ---- Any thread. The wake-up is sent under the lock, so it cannot meet a closed reactor. ---- */

void loop_advance_state(struct loop *loop, enum loop_state state)
{
    if (loop->state >= state)
        return;
    loop->state = state;
    if (state != LOOP_TERMINATED)
        reactor_wake(&loop->reactor);
}

void loop_wake(struct loop *loop)
{
    pthread_mutex_lock(&loop->lock);
    if (loop->state < LOOP_SHUT_DOWN)
        reactor_wake(&loop->reactor);
    pthread_mutex_unlock(&loop->lock);
}

/* The timeout overtook a callback, which is thus unable to pass on the rest of its work. */
static void count_if_interrupted(const struct loop *target)
{
    if (current && current->group == target->group && !current->cut)
        current->tasks_dropped++;
}

/* Counts a new task, adds mail to the mailbox, or both, in one step. */
static int take(struct loop *loop, bool is_new_task, struct task *task)
{
    int result = 0;
    pthread_mutex_lock(&loop->lock);
    if (loop->state >= LOOP_SHUT_DOWN) {
        result = -ESHUTDOWN;
        if (is_new_task)
            count_if_interrupted(loop);
    } else if (is_new_task && loop->tasks_pending >= LOOP_TASKS_MAX) {
        result = -EAGAIN;
    } else {
        loop->finished = false;
        loop->tasks_pending += is_new_task;
        if (task && list_is_empty(&loop->queue))
            reactor_wake(&loop->reactor);
        if (task)
            list_append(&loop->queue, &task->link);
    }
    pthread_mutex_unlock(&loop->lock);
    return result;
}

int loop_post(struct loop *loop, struct task *task)
{
    return take(loop, task->drop != NULL, task);
}

int loop_reserve_task(struct loop *loop)
{
    return take(loop, true, NULL);
}

int loop_post_reserved(struct loop *loop, struct task *task)
{
    return take(loop, false, task);
}

void loop_cancel_reservation(struct loop *loop)
{
    pthread_mutex_lock(&loop->lock);
    if (loop->state < LOOP_SHUT_DOWN) {
        loop->tasks_pending--;
        reactor_wake(&loop->reactor);
    }
    pthread_mutex_unlock(&loop->lock);
}

/* ---- The loop's thread ---- */

void loop_begin_task(struct loop *loop)
{
    loop->in_task = true;
    atomic_store_explicit(&loop->activity, "a task", memory_order_relaxed);
}

void loop_end_task(struct loop *loop)
{
    loop->in_task = false;
    atomic_store_explicit(&loop->activity, handler_activity, memory_order_relaxed);
    loop->last_task_ms = clock_now_ms();
    loop->tasks_run++;
    loop->tasks_pending--;
}

void task_owner_init(struct task_owner *owner)
{
    owner->pauses = 0;
    list_init(&owner->task);
    list_init(&owner->jobs);
}

void loop_pause_tasks(struct task_owner *owner)
{
    owner->pauses++;
}

void loop_resume_tasks(struct loop *loop, struct task_owner *owner)
{
    if (--owner->pauses > 0)
        return;
    list_move_all(&owner->task, &loop->batch); /* Those that waited go first. */
    list_move_all(&loop->batch, &owner->task);
    list_move_all(&loop->reactor.queued, &owner->jobs);
}

static void run_task(struct loop *loop, struct task *task)
{
    if (!task->drop) {
        task->run(task);
    } else if (loop->state >= LOOP_SHUT_DOWN) {
        task->drop(task);
    } else if (task_owner_is_paused(task->owner)) {
        list_append(&task->owner->task, &task->link);
    } else {
        loop_begin_task(loop);
        task->run(task);
        loop_end_task(loop);
    }
}

/* Detaches the mail under the lock, and returns the state that goes with it. */
static enum loop_state collect_tasks(struct loop *loop)
{
    pthread_mutex_lock(&loop->lock);
    list_move_all(&loop->batch, &loop->queue);
    loop->finished = false;
    enum loop_state state = loop->state;
    pthread_mutex_unlock(&loop->lock);
    return state;
}

static void run_some_tasks(struct loop *loop)
{
    uint64_t until_ms = loop->reactor.now_ms + TASKS_SLICE_MS;
    struct list *link;
    for (int i = 0; i < TASKS_FOR_EACH_TURN && (link = list_pop(&loop->batch)); i++) {
        run_task(loop, CONTAINER_OF(link, struct task, link));
        if (loop->last_task_ms > until_ms)
            break;
    }
}

/* However long the line of slow jobs, the timeout is noticed after the one that is running. */
static void run_jobs(struct loop *loop)
{
    reactor_begin_jobs(&loop->reactor);
    while (loop->state < LOOP_SHUT_DOWN && reactor_run_job(&loop->reactor))
        continue;
}

/* Step 2 of the drain, on this loop. */
static void tell_once(struct loop *loop)
{
    if (loop->draining)
        return;
    reactor_wait(&loop->reactor, 0); /* One more poll: what has arrived came before the drain. */
    run_jobs(loop);
    loop->draining = true;
    schedule_drain(loop, NULL);
    if (loop->on_drain)
        loop->on_drain(loop);
}

static void run_hooks(struct loop *loop)
{
    loop->activity = "a hook";
    hooks_run(&loop->hooks);
    loop->activity = handler_activity;
}

static bool has_work(struct loop *loop)
{
    return loop->holds > 0 || loop->group->holds > 0 || loop->tasks_pending > 0 ||
           !list_is_empty(&loop->batch);
}

/* The same, with the mailbox. `declare` makes the answer known to the group in the same step. */
static bool is_idle(struct loop *loop, bool declare)
{
    pthread_mutex_lock(&loop->lock);
    bool idle = !has_work(loop) && list_is_empty(&loop->queue);
    loop->finished = idle && declare;
    pthread_mutex_unlock(&loop->lock);
    return idle;
}

/* Step 6 of the drain: finish. Returns when to look again. */
static uint64_t try_to_finish(struct loop *loop)
{
    if (!has_work(loop) && is_idle(loop, false)) {
        run_hooks(loop);
        if (is_idle(loop, true))
            return group_try_to_end(loop->group);
    }
    return CLOCK_NEVER;
}

/* Returns the latest moment for the next turn. */
static uint64_t take_turn(struct loop *loop)
{
    enum loop_state state = collect_tasks(loop);
    run_jobs(loop);
    run_some_tasks(loop);

    uint64_t next_ms = CLOCK_NEVER;
    if (state >= LOOP_SHUTTING_DOWN) {
        tell_once(loop);
        uint64_t quiet_ms = try_to_finish(loop), deadline_ms = loop->group->deadline_ms;
        if (clock_now_ms() >= deadline_ms)
            group_cut(loop->group, GROUP_TIMEOUT);
        next_ms = MIN(quiet_ms, deadline_ms);
    }
    return list_is_empty(&loop->batch) ? next_ms : 0;
}

/* Step 7 of the drain. After a quiet ending there is nothing left for it to find. */
static void end_what_is_left(struct loop *loop)
{
    collect_tasks(loop);
    for (struct list *link; (link = list_pop(&loop->batch));)
        run_task(loop, CONTAINER_OF(link, struct task, link));
    schedule_drop_all(loop);
    if (!loop->cut) {
        loop->cut = true;
        if (loop->on_cut)
            loop->on_cut(loop);
    }
    reactor_begin_jobs(&loop->reactor);
    while (reactor_run_job(&loop->reactor))
        continue;
    loop->tasks_dropped += atomic_exchange(&loop->tasks_pending, 0);
    run_hooks(loop);
}

void loop_run(struct loop *loop)
{
    current = loop;
    for (uint64_t next_ms = 0; loop->state < LOOP_SHUT_DOWN; next_ms = take_turn(loop)) {
        atomic_store_explicit(&loop->busy_since_ms, CLOCK_NEVER, memory_order_relaxed);
        reactor_wait(&loop->reactor, next_ms);
        atomic_store_explicit(&loop->busy_since_ms, loop->reactor.now_ms, memory_order_relaxed);
    }
    end_what_is_left(loop);

    pthread_mutex_lock(&loop->lock);
    loop_advance_state(loop, LOOP_TERMINATED);
    pthread_mutex_unlock(&loop->lock);
    reactor_close(&loop->reactor);
    current = NULL;
    group_note_termination(loop->group);
}

void loop_reenter(struct loop *loop)
{
    if (++loop->reentries > REENTRIES_MAX)
        return;
    if (loop->in_task)
        loop_end_task(loop);
    loop->activity = handler_activity;
    if (loop->on_reenter)
        loop->on_reenter(loop);
    loop_run(loop);
}
