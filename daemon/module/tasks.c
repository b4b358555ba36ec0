#include "module/tasks.h"

#include <errno.h>
#include <stdlib.h>
#include <unistd.h>

#include "loop/schedule.h"
#include "module/handles.h"
#include "service/service_worker.h"

enum { ROOM_POLL_US = 1000 };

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
    bool from_a_loop;
};

/* What this thread is in. It counts among that service's `tasks`. */
static _Thread_local struct {
    struct service *service;
    lull_channel *channel;
    bool is_on_close;
} current;

void tasks_begin_on_close(struct service *service)
{
    service->tasks++;
    current.service = service;
    current.is_on_close = true;
}

void tasks_end_current(void)
{
    if (current.channel)
        current.channel->in_task = false;
    if (current.service)
        current.service->tasks--;
    current = (__typeof__(current)){0};
}

/* ---- Running ---- */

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
    service->tasks--;
    service_leave(service);
}

/* Whether channels that it may have been meant for have been handed over. */
static bool is_too_late(const struct module_task *task)
{
    const struct service *service = task->service_worker->service;
    if (task->channel)
        return task->channel->base.reason == LULL_CLOSED_MOVED &&
               !(module_api(service->origin)->flags & LULL_SAVES_OWED);
    return task->from_a_loop && service->left_tasks_behind &&
           task->service_worker->has_moved_channels;
}

/* Does its bookkeeping first, since the module may call exit() and never return. */
static void run_task(struct task *completion)
{
    struct module_task task = *task_of(completion);
    struct service *service = task.service_worker->service;
    lull_channel *self = task.channel ? lull_ref_channel((lull_ref *)task.channel) : NULL;
    if (is_too_late(&task)) {
        log_warning("%s: a task came too late: its channel has moved to the new process",
                    service->name);
        workers.tasks_too_late++;
    }
    free_task(task_of(completion));
    if (self) {
        channel_wake(&self->base);
        self->in_task = true;
    }
    current.service = service;
    current.channel = self;

    service_worker_begin(task.service_worker);
    if (task.fn && !task.offload.abandoned)
        task.fn(task.arg);
    if (task.channel_fn && !task.offload.abandoned)
        task.channel_fn(self, task.arg);

    tasks_end_current();
    service_leave(service);
}

static void do_work(struct offload *offload)
{
    struct module_task *task = CONTAINER_OF(offload, struct module_task, offload);
    task->work(task->arg);
}

/* ---- Posting ---- */

/* A hand-over waits for the tasks to end, so the module's own threads must not add more. */
static bool keeps_out_this_thread(const struct service *service)
{
    return service->pause == PAUSE_CHANNELS && service->moves_whole && !loop_current() &&
           !offload_is_current();
}

static int count_task(struct service *service)
{
    if (keeps_out_this_thread(service))
        return -EAGAIN;
    size_t tasks = service->tasks;
    do {
        if (tasks_have_ended(service))
            return -ESHUTDOWN;
        if (tasks & SERVICE_TASKS_FROZEN)
            return -EAGAIN;
    } while (!atomic_compare_exchange_weak(&service->tasks, &tasks, tasks + 1));
    if (!tasks_have_ended(service) && service_enter(service))
        return 0;
    service->tasks--;
    return -ESHUTDOWN;
}

static int submit(struct module_task model)
{
    struct service *service = model.service_worker->service;
    int result = count_task(service);
    if (result < 0)
        return result;
    struct module_task *task = malloc(sizeof *task);
    if (!task) {
        service->tasks--;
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
    result = task->work ? offload_submit(&service->offloads, loop, &task->offload)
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

/* The service's channel whose callback this thread is in, if any. */
static lull_channel *find_poster(struct service *service)
{
    struct loop *loop = loop_current();
    if (!loop || loop->group != &workers.group)
        return NULL;
    struct channel *channel = current.channel ? &current.channel->base : worker_of(loop)->current;
    return channel && channel_service(channel) == service ? module_channel_of(channel) : NULL;
}

static void hold_back_poster(struct service_worker *target, bool was_refused)
{
    const struct lull_module *api = module_api(target->service->origin);
    lull_channel *poster = api->version > 1 ? find_poster(target->service) : NULL;
    if (!poster)
        return;
    if (was_refused || !poster->needs_room)
        poster->crowded = target->worker->loop;
    poster->needs_room |= was_refused && api->on_room;
    channel_wake(&poster->base);
}

static int post(struct module_task model)
{
    struct service_worker *target = model.service_worker;
    model.from_a_loop = loop_current() && !current.is_on_close;
    int result = submit(model);
    if (result == -EAGAIN || tasks_are_crowded(target->worker->loop))
        hold_back_poster(target, result == -EAGAIN);
    return result;
}

int lull_post(lull_loop *loop, lull_fn *fn, void *arg)
{
    if (!fn)
        return -EINVAL;
    return post(
        (struct module_task){.service_worker = service_worker_of(loop), .fn = fn, .arg = arg});
}

int lull_ref_post(lull_ref *ref, lull_channel_fn *fn, void *arg)
{
    lull_channel *self = module_channel_of_ref(ref);
    if (!fn)
        return -EINVAL;
    return post((struct module_task){.service_worker = self->base.service_worker,
                                     .channel = self,
                                     .channel_fn = fn,
                                     .arg = arg});
}

/* It polls, so that running a task never has to look for a waiter. */
int lull_wait_for_room(lull_loop *loop)
{
    const struct service *service = service_worker_of(loop)->service;
    const struct loop *target = service_worker_of(loop)->worker->loop;
    if (loop_current())
        return -EDEADLK;
    while (!tasks_have_ended(service) && service->stage != SERVICE_RETIRED &&
           target->state < LOOP_SHUT_DOWN) {
        if (!tasks_are_crowded(target) && !keeps_out_this_thread(service) &&
            !(service->tasks & SERVICE_TASKS_FROZEN))
            return 0;
        usleep(ROOM_POLL_US);
    }
    return -ESHUTDOWN;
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
    if (service_worker->stage >= SERVICE_REMOVED || service_worker->pause == PAUSE_FOR_GOOD)
        return -ESHUTDOWN;
    return schedule_add(service_worker->worker->loop, &service_worker->timers, delay_ms, flags, fn,
                        arg);
}

int lull_cancel(lull_loop *loop, int64_t id)
{
    struct service_worker *service_worker = service_worker_of(loop);
    return service_worker_is_current(service_worker)
               ? schedule_cancel(service_worker->worker->loop, id)
               : -EPERM;
}
