/* lull.h: tasks that are posted, scheduled or offloaded. */
#include <errno.h>
#include <stdlib.h>

#include "loop/schedule.h"
#include "module/module_channel.h"

_Static_assert((int)LULL_REPEAT == (int)SCHEDULE_REPEAT &&
                   (int)LULL_RUN_AT_DRAIN == (int)SCHEDULE_RUN_AT_DRAIN,
               "the flags are passed on as they are");

/* A user of its service, and if it has a session, that channel's work in progress. */
struct task {
    struct offload offload;
    struct share *share;
    lull_channel *session;
    lull_fn *work, *fn;
    lull_channel_fn *channel_fn;
    void *arg;
};

static struct task *task_of(struct mail *mail)
{
    return CONTAINER_OF(mail, struct task, offload.completion);
}

static void free_task(struct task *task)
{
    if (task->session) {
        task->session->work--;
        channel_release(&task->session->base);
    }
    free(task);
}

static void drop_task(struct mail *mail)
{
    struct service *service = task_of(mail)->share->service;
    free_task(task_of(mail));
    service_leave(service);
}

/* What such a task had to say never reaches the client, unless on_save has captured it. */
static void count_if_channel_moved(const struct task *task)
{
    const struct service *service = task->share->service;
    if (task->session && task->session->base.reason == LULL_CLOSED_MOVED &&
        !(service->origin->module->flags & LULL_SAVES_OWED)) {
        log_warning("%s: a task came too late: its channel has moved to the new process",
                    service->name);
        workers.tasks_too_late++;
    }
}

/* Does its bookkeeping first, since the module may call exit() and never return. */
static void run_task(struct mail *mail)
{
    struct task task = *task_of(mail);
    lull_channel *session = task.session ? lull_ref_channel((lull_ref *)task.session) : NULL;
    count_if_channel_moved(&task);
    free_task(task_of(mail));
    if (session) {
        channel_wake(&session->base);
        session->in_task = true;
    }

    share_begin(task.share);
    if (task.fn && !task.offload.abandoned)
        task.fn(task.arg);
    if (task.channel_fn && !task.offload.abandoned)
        task.channel_fn(session, task.arg);

    if (session)
        session->in_task = false;
    service_leave(task.share->service);
}

static void do_work(struct offload *offload)
{
    struct task *task = CONTAINER_OF(offload, struct task, offload);
    task->work(task->arg);
}

static int submit(struct task model)
{
    struct service *service = model.share->service;
    if (service_refuses_tasks(service) || !service_enter(service))
        return -ESHUTDOWN;
    struct task *task = malloc(sizeof *task);
    if (!task) {
        service_leave(service);
        return -ENOMEM;
    }
    *task = model;
    task->offload = (struct offload){
        .completion = {.run = run_task, .drop = drop_task, .owner = &model.share->tasks},
        .work = do_work};
    if (task->session) {
        channel_retain(&task->session->base);
        task->session->work++;
    }

    struct loop *loop = model.share->worker->loop;
    int result = task->work ? offload_submit(&service->offloads, loop, &task->offload)
                            : loop_post(loop, &task->offload.completion);
    if (result < 0) {
        bool had_session = task->session;
        drop_task(&task->offload.completion);
        if (had_session) { /* Its job may have seen the work, and be waiting for it. */
            model.share->channels_need_waking = true;
            bell_ring(&model.share->bell);
        }
    }
    return result;
}

int lull_post(lull_loop *loop, lull_fn *fn, void *arg)
{
    return fn ? submit((struct task){.share = share_of(loop), .fn = fn, .arg = arg}) : -EINVAL;
}

int lull_ref_post(lull_ref *ref, lull_channel_fn *fn, void *arg)
{
    lull_channel *session = session_of_ref(ref);
    if (!fn)
        return -EINVAL;
    return submit((struct task){
        .share = session->base.share, .session = session, .channel_fn = fn, .arg = arg});
}

int lull_offload(lull_loop *loop, lull_fn *work, lull_fn *done, void *arg)
{
    if (!share_is_current(share_of(loop)))
        return -EPERM;
    if (!work)
        return -EINVAL;
    return submit((struct task){.share = share_of(loop), .work = work, .fn = done, .arg = arg});
}

int lull_offload_for(lull_channel *channel, lull_fn *work, lull_channel_fn *done, void *arg)
{
    struct share *share = channel->base.share;
    if (!share_is_current(share))
        return -EPERM;
    if (!work)
        return -EINVAL;
    if (channel->base.move == CHANNEL_FROZEN)
        return -EBUSY;
    return submit((struct task){
        .share = share, .session = channel, .work = work, .channel_fn = done, .arg = arg});
}

int64_t lull_schedule(lull_loop *loop, uint64_t delay_ms, unsigned flags, lull_fn *fn, void *arg)
{
    struct share *share = share_of(loop);
    if (!share_is_current(share))
        return -EPERM;
    if (!fn || (flags & ~(unsigned)(LULL_REPEAT | LULL_RUN_AT_DRAIN)))
        return -EINVAL;
    if (share->stage >= SERVICE_REMOVED)
        return -ESHUTDOWN;
    return schedule_add(share->worker->loop, &share->tasks, delay_ms, flags, fn, arg);
}

int lull_cancel(lull_loop *loop, int64_t id)
{
    struct share *share = share_of(loop);
    return share_is_current(share) ? schedule_cancel(share->worker->loop, id) : -EPERM;
}
