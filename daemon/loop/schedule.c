#include "loop/schedule.h"

#include <errno.h>
#include <search.h>
#include <stdlib.h>

#include "base/clock.h"

struct scheduled {
    int64_t id; /* First, so that a pointer to an id serves as a key in the tree. */
    struct list link;
    struct job job;
    struct timer timer;
    struct loop *loop;
    struct task_owner *owner;
    uint64_t due_ms, period_ms;
    unsigned flags;
    bool due_now; /* The drain wants it run now, and has counted it as a pending task. */
    bool early;   /* Its next run is not held back by a pause. */
    void (*fn)(void *);
    void *arg;
};

static _Atomic int64_t last_id;

static int compare_ids(const void *a, const void *b)
{
    int64_t left = *(const int64_t *)a, right = *(const int64_t *)b;
    return (left > right) - (left < right);
}

static void destroy(struct scheduled *task)
{
    struct loop *loop = task->loop;
    loop->tasks_pending -= task->due_now;
    if (task->early)
        task->owner->early--;
    tdelete(task, &loop->scheduled_by_id, compare_ids);
    timer_cancel(&loop->reactor, &task->timer);
    job_cancel(&task->job);
    list_remove(&task->link);
    free(task);
}

/* Does its bookkeeping first, since `fn` may cancel its own task or never return. */
static void on_due(struct job *job)
{
    struct scheduled *task = CONTAINER_OF(job, struct scheduled, job);
    struct loop *loop = task->loop;
    void (*fn)(void *) = task->fn;
    void *arg = task->arg;
    if (task_owner_is_paused(task->owner) && !task->early) {
        list_append(&task->owner->jobs, &job->link);
        return;
    }

    if (task->early) {
        loop->early_owner = task->owner;
        task->early = false;
        task->due_ms = loop->reactor.now_ms;
        timer_cancel(&loop->reactor, &task->timer);
    }
    loop->tasks_pending++;
    if ((task->flags & SCHEDULE_REPEAT) && !task->due_now) {
        /* Keeps a fixed rate, but does not make up for runs that it has missed. */
        task->due_ms = MAX(task->due_ms + task->period_ms, loop->reactor.now_ms + 1);
        timer_fire_by(&loop->reactor, &task->timer, task->due_ms);
    } else {
        destroy(task);
    }
    loop_begin_task(loop);
    fn(arg);
    loop_end_task(loop);
}

int64_t schedule_add(struct loop *loop, struct task_owner *owner, uint64_t delay_ms, unsigned flags,
                     void (*fn)(void *), void *arg)
{
    if (loop->draining || loop->state >= LOOP_SHUT_DOWN)
        return -ESHUTDOWN;
    struct scheduled *task = malloc(sizeof *task);
    if (!task)
        return -ENOMEM;
    *task = (struct scheduled){.id = ++last_id,
                               .timer.job = &task->job,
                               .loop = loop,
                               .owner = owner,
                               .due_ms = clock_after_ms(delay_ms),
                               .period_ms = MIN(delay_ms, CLOCK_DELAY_MAX_MS),
                               .flags = flags,
                               .fn = fn,
                               .arg = arg};
    if (!tsearch(task, &loop->scheduled_by_id, compare_ids)) {
        free(task);
        return -ENOMEM;
    }
    job_init(&task->job, on_due);
    list_append(&loop->scheduled, &task->link);
    timer_fire_by(&loop->reactor, &task->timer, task->due_ms);
    return task->id;
}

int schedule_cancel(struct loop *loop, int64_t id)
{
    struct scheduled **found = tfind(&id, &loop->scheduled_by_id, compare_ids);
    if (!found)
        return -ENOENT;
    destroy(*found);
    return 0;
}

void schedule_drain(struct loop *loop, struct task_owner *owner)
{
    LIST_EACH (at, &loop->scheduled) {
        struct scheduled *task = CONTAINER_OF(at, struct scheduled, link);
        if (task->due_now || (owner && task->owner != owner))
            continue;
        if (task->flags & SCHEDULE_RUN_AT_DRAIN) {
            task->due_now = true;
            loop->tasks_pending++;
            job_queue(&loop->reactor, &task->job);
        } else {
            destroy(task);
        }
    }
}

bool schedule_run_early(struct loop *loop, struct task_owner *owner)
{
    bool found = false;
    LIST_EACH (at, &loop->scheduled) {
        struct scheduled *task = CONTAINER_OF(at, struct scheduled, link);
        if (task->owner != owner || !(task->flags & SCHEDULE_RUN_AT_DRAIN))
            continue;
        owner->early += !task->early;
        task->early = found = true;
        job_cancel(&task->job); /* It may be among its owner's paused jobs. */
        job_queue(&loop->reactor, &task->job);
    }
    return found;
}

void schedule_cancel_all(struct loop *loop, struct task_owner *owner)
{
    LIST_EACH (at, &loop->scheduled) {
        struct scheduled *task = CONTAINER_OF(at, struct scheduled, link);
        if (task->owner == owner)
            destroy(task);
    }
}

void schedule_drop_all(struct loop *loop)
{
    LIST_EACH (at, &loop->scheduled) {
        struct scheduled *task = CONTAINER_OF(at, struct scheduled, link);
        loop->tasks_dropped += (task->flags & SCHEDULE_RUN_AT_DRAIN) != 0;
        destroy(task);
    }
}
