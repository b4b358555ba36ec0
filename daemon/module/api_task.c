/* lull.h: tasks that are posted, scheduled or offloaded. */
#include <errno.h>
#include <stdlib.h>

#include "loop/schedule.h"
#include "module/module.h"
#include "module/module_channel.h"
#include "service/service_worker.h"

_Static_assert((int)LULL_REPEAT == (int)SCHEDULE_REPEAT &&
                   (int)LULL_RUN_AT_DRAIN == (int)SCHEDULE_RUN_AT_DRAIN,
               "the flags are passed on as they are");

/* It counts as a user of its service, and as work in progress of its channel if it has one. */
struct module_task {
    struct offload offload;
    struct service_worker *service_worker;
    lull_channel *channel;
    lull_fn *work, *fn;
    lull_channel_fn *channel_fn;
    void *arg;
};

static struct module_task *task_of(struct task *completion)
{
    return CONTAINER_OF(completion, struct module_task, offload.completion);
}

static void free_task(struct module_task *task)
{
    if (task->channel) {
        task->channel->work--;
        channel_release(&task->channel->base);
    }
    free(task);
}

static void drop_task(struct task *completion)
{
    struct service *service = task_of(completion)->service_worker->service;
    free_task(task_of(completion));
    service_leave(service);
}

/* The channel has been handed over, so what this task would have written is lost. Report it. */
static void count_if_channel_moved(const struct module_task *task)
{
    const struct service *service = task->service_worker->service;
    if (task->channel && task->channel->base.reason == LULL_CLOSED_MOVED &&
        !(module_api(service->origin)->flags & LULL_SAVES_OWED)) {
        log_warning("%s: a task came too late: its channel has moved to the new process",
                    service->name);
        workers.tasks_too_late++;
    }
}

/* Does its bookkeeping first, since the module may call exit() and never return. */
static void run_task(struct task *completion)
{
    struct module_task task = *task_of(completion);
    lull_channel *self = task.channel ? lull_ref_channel((lull_ref *)task.channel) : NULL;
    count_if_channel_moved(&task);
    free_task(task_of(completion));
    if (self) {
        channel_wake(&self->base);
        self->in_task = true;
    }

    service_worker_begin(task.service_worker);
    if (task.fn && !task.offload.abandoned)
        task.fn(task.arg);
    if (task.channel_fn && !task.offload.abandoned)
        task.channel_fn(self, task.arg);

    if (self)
        self->in_task = false;
    service_leave(task.service_worker->service);
}

static void do_work(struct offload *offload)
{
    struct module_task *task = CONTAINER_OF(offload, struct module_task, offload);
    task->work(task->arg);
}

static int submit(struct module_task model)
{
    struct service *service = model.service_worker->service;
    if (service_refuses_tasks(service) || !service_enter(service))
        return -ESHUTDOWN;
    struct module_task *task = malloc(sizeof *task);
    if (!task) {
        service_leave(service);
        return -ENOMEM;
    }
    *task = model;
    task->offload = (struct offload){
        .completion = {.run = run_task, .drop = drop_task, .owner = &model.service_worker->tasks},
        .work = do_work};
    if (task->channel) {
        channel_retain(&task->channel->base);
        task->channel->work++;
    }

    struct loop *loop = model.service_worker->worker->loop;
    int result = task->work ? offload_submit(&service->offloads, loop, &task->offload)
                            : loop_post(loop, &task->offload.completion);
    if (result < 0) {
        bool had_channel = task->channel;
        drop_task(&task->offload.completion);
        if (had_channel) { /* Its job may have seen the work, and be waiting for it. */
            model.service_worker->channels_need_waking = true;
            async_send(&model.service_worker->async);
        }
    }
    return result;
}

int lull_post(lull_loop *loop, lull_fn *fn, void *arg)
{
    return fn ? submit((struct module_task){
                    .service_worker = service_worker_of(loop), .fn = fn, .arg = arg})
              : -EINVAL;
}

int lull_ref_post(lull_ref *ref, lull_channel_fn *fn, void *arg)
{
    lull_channel *self = module_channel_of_ref(ref);
    if (!fn)
        return -EINVAL;
    return submit((struct module_task){.service_worker = self->base.service_worker,
                                       .channel = self,
                                       .channel_fn = fn,
                                       .arg = arg});
}

int lull_offload(lull_loop *loop, lull_fn *work, lull_fn *done, void *arg)
{
    if (!service_worker_is_current(service_worker_of(loop)))
        return -EPERM;
    if (!work)
        return -EINVAL;
    return submit((struct module_task){
        .service_worker = service_worker_of(loop), .work = work, .fn = done, .arg = arg});
}

int lull_offload_for(lull_channel *channel, lull_fn *work, lull_channel_fn *done, void *arg)
{
    struct service_worker *service_worker = channel->base.service_worker;
    if (!service_worker_is_current(service_worker))
        return -EPERM;
    if (!work)
        return -EINVAL;
    if (channel->base.move == CHANNEL_FROZEN)
        return -EBUSY;
    return submit((struct module_task){.service_worker = service_worker,
                                       .channel = channel,
                                       .work = work,
                                       .channel_fn = done,
                                       .arg = arg});
}

int64_t lull_schedule(lull_loop *loop, uint64_t delay_ms, unsigned flags, lull_fn *fn, void *arg)
{
    struct service_worker *service_worker = service_worker_of(loop);
    if (!service_worker_is_current(service_worker))
        return -EPERM;
    if (!fn || (flags & ~(unsigned)(LULL_REPEAT | LULL_RUN_AT_DRAIN)))
        return -EINVAL;
    if (service_worker->stage >= SERVICE_REMOVED)
        return -ESHUTDOWN;
    return schedule_add(service_worker->worker->loop, &service_worker->tasks, delay_ms, flags, fn,
                        arg);
}

int lull_cancel(lull_loop *loop, int64_t id)
{
    struct service_worker *service_worker = service_worker_of(loop);
    return service_worker_is_current(service_worker)
               ? schedule_cancel(service_worker->worker->loop, id)
               : -EPERM;
}
