#include "loop/group.h"

#include <errno.h>
#include <stdlib.h>

#include "base/clock.h"
#include "base/thread.h"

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

static void *run_loop(void *loop)
{
    loop_run(loop);
    return NULL;
}

static int start_loops(struct group *group, enum loop_state state)
{
    lock_loops(group);
    advance_and_unlock_loops(group, state);
    for (; group->started < group->count; group->started++) {
        int result = thread_start(group->name, run_loop, &group->loops[group->started]);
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

uint64_t group_try_to_end(struct group *group)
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

void group_note_termination(struct group *group)
{
    pthread_mutex_lock(&group->lock);
    group->terminated++;
    pthread_cond_broadcast(&group->changed);
    pthread_mutex_unlock(&group->lock);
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
