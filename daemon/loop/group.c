#include "loop/group.h"

#include <errno.h>
#include <stdlib.h>

#include "base/clock.h"
#include "base/thread.h"
#include "loop/schedule.h"

enum { REENTRIES_MAX = 1000 };

int group_init(struct group *group, const char *name, size_t count)
{
    struct loop *loops = calloc(count, sizeof *loops);
    if (!loops)
        return -ENOMEM;
    for (size_t i = 0; i < count; i++) {
        int result = loop_init(&loops[i], group);
        if (result < 0) {
            while (i-- > 0)
                reactor_close(&loops[i].reactor);
            free(loops);
            return result;
        }
    }
    *group = (struct group){.name = name,
                            .loops = loops,
                            .count = count,
                            .lock = PTHREAD_MUTEX_INITIALIZER,
                            .changed = PTHREAD_COND_INITIALIZER,
                            .deadline_ms = CLOCK_NEVER};
    return 0;
}

void group_free(struct group *group)
{
    free(group->loops);
}

static void lock_loops(struct group *group)
{
    for (size_t i = 0; i < group->count; i++)
        pthread_mutex_lock(&group->loops[i].lock);
}

/* Moves every loop on to `state` in the one step that began with lock_loops(). */
static void advance_and_unlock_loops(struct group *group, enum loop_state state)
{
    for (size_t i = 0; i < group->count; i++) {
        loop_advance_state(&group->loops[i], state);
        pthread_mutex_unlock(&group->loops[i].lock);
    }
}

/* ---- Each loop's thread ---- */

/* Ends the group if it is quiet. Returns when it may be, or CLOCK_NEVER. */
static uint64_t group_try_to_end(struct group *group)
{
    pthread_mutex_lock(&group->lock);
    lock_loops(group);
    bool finished = true;
    uint64_t last_task_ms = group->stop_ms;
    for (size_t i = 0; i < group->count; i++) {
        finished &= group->loops[i].finished;
        last_task_ms = MAX(last_task_ms, group->loops[i].last_task_ms);
    }
    uint64_t quiet_ms = finished ? last_task_ms + group->quiet_period_ms : CLOCK_NEVER;
    if (group->ending == GROUP_RUNNING && clock_now_ms() >= quiet_ms) {
        group->ending = GROUP_QUIET;
        pthread_cond_broadcast(&group->changed);
    }
    advance_and_unlock_loops(group,
                             group->ending == GROUP_RUNNING ? LOOP_SHUTTING_DOWN : LOOP_SHUT_DOWN);
    pthread_mutex_unlock(&group->lock);
    return quiet_ms;
}

/* Checks the state after each job, so that a long line of slow jobs cannot delay the timeout. */
static void run_jobs(struct loop *loop)
{
    reactor_begin_jobs(&loop->reactor);
    while (loop->state < LOOP_SHUT_DOWN && reactor_run_job(&loop->reactor))
        continue;
}

/* Step 2 of the drain: tell the loop. Only the first call does anything. */
static void begin_drain(struct loop *loop)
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
    loop->activity = LOOP_USUAL_ACTIVITY;
}

static bool has_work(struct loop *loop)
{
    return loop->holds > 0 || loop->group->holds > 0 || loop->tasks_pending > 0 ||
           !list_is_empty(&loop->taken);
}

/* Looks at the queue too. With `declare`, also sets `finished`, before anyone can post again. */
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
    enum loop_state state = loop_collect_tasks(loop);
    run_jobs(loop);
    loop_run_some_tasks(loop);

    uint64_t next_ms = CLOCK_NEVER;
    if (state >= LOOP_SHUTTING_DOWN) {
        begin_drain(loop);
        uint64_t quiet_ms = try_to_finish(loop), deadline_ms = loop->group->deadline_ms;
        if (clock_now_ms() >= deadline_ms)
            group_cut(loop->group, GROUP_TIMEOUT);
        next_ms = MIN(quiet_ms, deadline_ms);
    }
    return list_is_empty(&loop->taken) ? next_ms : 0;
}

/* Step 7 of the drain: cut. After a quiet ending there is nothing left to cut. */
static void cut_what_is_left(struct loop *loop)
{
    loop_drop_tasks(loop);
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

static void run_loop(struct loop *loop)
{
    loop_set_current(loop);
    for (uint64_t next_ms = 0; loop->state < LOOP_SHUT_DOWN; next_ms = take_turn(loop)) {
        atomic_store_explicit(&loop->busy_since_ms, CLOCK_NEVER, memory_order_relaxed);
        reactor_wait(&loop->reactor, next_ms);
        atomic_store_explicit(&loop->busy_since_ms, loop->reactor.now_ms, memory_order_relaxed);
    }
    cut_what_is_left(loop);

    pthread_mutex_lock(&loop->lock);
    loop_advance_state(loop, LOOP_TERMINATED);
    pthread_mutex_unlock(&loop->lock);
    reactor_close(&loop->reactor);
    loop_set_current(NULL);

    struct group *group = loop->group;
    pthread_mutex_lock(&group->lock);
    group->terminated++;
    pthread_cond_broadcast(&group->changed);
    pthread_mutex_unlock(&group->lock);
}

static void *run_thread(void *loop)
{
    run_loop(loop);
    return NULL;
}

void group_reenter(struct loop *loop)
{
    if (++loop->reentries > REENTRIES_MAX)
        return;
    if (loop->in_task)
        loop_end_task(loop);
    loop->activity = LOOP_USUAL_ACTIVITY;
    if (loop->on_reenter)
        loop->on_reenter(loop);
    run_loop(loop);
}

/* ---- Any thread ---- */

static int start_loops(struct group *group, enum loop_state state)
{
    lock_loops(group);
    advance_and_unlock_loops(group, state);
    for (; group->started < group->count; group->started++) {
        int result = thread_start(group->name, run_thread, &group->loops[group->started]);
        if (result < 0)
            return result;
    }
    return 0;
}

int group_start(struct group *group)
{
    pthread_mutex_lock(&group->lock);
    int result = start_loops(group, LOOP_STARTED);
    pthread_mutex_unlock(&group->lock);
    return result;
}

int group_stop(struct group *group, int64_t quiet_period_ms, int64_t timeout_ms)
{
    if (quiet_period_ms < 0 || timeout_ms < quiet_period_ms)
        return -EINVAL;

    pthread_mutex_lock(&group->lock);
    if (!group->stopping) {
        group->stopping = true;
        group->stop_ms = clock_now_ms();
        group->quiet_period_ms = (uint64_t)quiet_period_ms;
        group->deadline_ms = group->stop_ms + (uint64_t)timeout_ms;
    }
    int result = start_loops(group, LOOP_SHUTTING_DOWN);
    pthread_mutex_unlock(&group->lock);
    return result;
}

void group_shorten(struct group *group, uint64_t deadline_ms)
{
    pthread_mutex_lock(&group->lock);
    group->deadline_ms = MIN(group->deadline_ms, deadline_ms);
    pthread_cond_broadcast(&group->changed);
    pthread_mutex_unlock(&group->lock);
}

void group_cut(struct group *group, enum group_ending ending)
{
    pthread_mutex_lock(&group->lock);
    if (group->stopping && group->ending == GROUP_RUNNING) {
        group->ending = ending;
        lock_loops(group);
        advance_and_unlock_loops(group, LOOP_SHUT_DOWN);
        pthread_cond_broadcast(&group->changed);
    }
    pthread_mutex_unlock(&group->lock);
}

enum group_ending group_wait_for_ending(struct group *group)
{
    pthread_mutex_lock(&group->lock);
    while (group->ending == GROUP_RUNNING &&
           thread_wait(&group->changed, &group->lock, group->deadline_ms))
        continue;
    pthread_mutex_unlock(&group->lock);
    group_cut(group, GROUP_TIMEOUT);
    return group->ending;
}

int group_wait(struct group *group, uint64_t deadline_ms)
{
    if (loop_current() && loop_current()->group == group)
        return -EDEADLK;
    pthread_mutex_lock(&group->lock);
    while (group->terminated < group->count &&
           thread_wait(&group->changed, &group->lock, deadline_ms))
        continue;
    int result = group->terminated == group->count ? 0 : -ETIMEDOUT;
    pthread_mutex_unlock(&group->lock);
    return result;
}

void group_hold(struct group *group)
{
    group->holds++;
}

void group_release(struct group *group)
{
    if (--group->holds == 0)
        for (size_t i = 0; i < group->count; i++)
            loop_wake(&group->loops[i]);
}
