#include "loop/loop.h"

#include <errno.h>

#include "base/clock.h"

enum {
    TASKS_FOR_EACH_TURN = 256, /* A flood of tasks must leave room for the sockets. */
    TASKS_SLICE_MS = 5,
};

static _Thread_local struct loop *current;

struct loop *loop_current(void)
{
    return current;
}

void loop_set_current(struct loop *loop)
{
    current = loop;
}

int loop_init(struct loop *loop, struct group *group)
{
    *loop = (struct loop){.group = group,
                          .lock = PTHREAD_MUTEX_INITIALIZER,
                          .busy_since_ms = CLOCK_NEVER,
                          .activity = LOOP_USUAL_ACTIVITY};
    hooks_init(&loop->hooks);
    list_init(&loop->taken);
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

/*
 * A callback that was still running at the timeout cannot post the rest of its work. That refused
 * task is a loss, so it counts as dropped.
 */
static void count_if_interrupted(const struct loop *target)
{
    if (current && current->group == target->group && !current->cut)
        current->tasks_dropped++;
}

/* Counts a new task, adds a task to the queue, or both, under one hold of the lock. */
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
    if (loop->early_owner)
        loop->early_owner->early--;
    loop->early_owner = NULL;
    atomic_store_explicit(&loop->activity, LOOP_USUAL_ACTIVITY, memory_order_relaxed);
    loop->last_task_ms = clock_now_ms();
    loop->tasks_run++;
    loop->tasks_pending--;
}

void task_owner_init(struct task_owner *owner)
{
    owner->pauses = 0;
    owner->early = 0;
    list_init(&owner->posted);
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
    list_move_all(&owner->posted, &loop->taken); /* Those that waited go first. */
    list_move_all(&loop->taken, &owner->posted);
    list_move_all(&loop->reactor.queued, &owner->jobs);
}

static void run_task(struct loop *loop, struct task *task)
{
    if (!task->drop) {
        task->run(task);
    } else if (loop->state >= LOOP_SHUT_DOWN) {
        task->drop(task);
    } else if (task_owner_is_paused(task->owner)) {
        list_append(&task->owner->posted, &task->link);
    } else {
        loop_begin_task(loop);
        task->run(task);
        loop_end_task(loop);
    }
}

enum loop_state loop_collect_tasks(struct loop *loop)
{
    pthread_mutex_lock(&loop->lock);
    list_move_all(&loop->taken, &loop->queue);
    loop->finished = false;
    enum loop_state state = loop->state;
    pthread_mutex_unlock(&loop->lock);
    return state;
}

void loop_run_some_tasks(struct loop *loop)
{
    uint64_t until_ms = loop->reactor.now_ms + TASKS_SLICE_MS;
    struct list *link;
    for (int i = 0; i < TASKS_FOR_EACH_TURN && (link = list_pop(&loop->taken)); i++) {
        run_task(loop, CONTAINER_OF(link, struct task, link));
        if (loop->last_task_ms > until_ms)
            break;
    }
}

void loop_drop_tasks(struct loop *loop)
{
    loop_collect_tasks(loop);
    for (struct list *link; (link = list_pop(&loop->taken));)
        run_task(loop, CONTAINER_OF(link, struct task, link));
}
