#include "service/service_worker.h"

#include "loop/schedule.h"

void service_worker_begin(struct service_worker *service_worker)
{
    if (service_worker->begun)
        return;
    service_worker->begun = true;
    if (service_worker->service->ops->on_worker_start)
        service_worker->service->ops->on_worker_start(service_worker);
}

/* Returns whether the channels have anything new to act on. */
static bool copy_from_service(struct service_worker *service_worker)
{
    const struct service_config *earlier = service_worker->config;
    service_worker->config = service_config(service_worker->service);
    bool changed = earlier->idle_timeout_ms != service_worker->config->idle_timeout_ms ||
                   earlier->silence_ms != service_worker->config->silence_ms ||
                   earlier->last_call_ms != service_worker->config->last_call_ms;
    service_config_release(earlier);

    struct drain_params drain = service_drain(service_worker->service);
    changed |= service_worker->drain.start_ms != drain.start_ms;
    if (drain.start_ms && !service_worker->drain.start_ms &&
        service_worker->stage == SERVICE_LISTED)
        schedule_run_early(service_worker->worker->loop, &service_worker->timers);
    service_worker->drain = drain;
    return changed;
}

static void set_paused(struct service_worker *service_worker, struct task_owner *owner, bool was,
                       bool is)
{
    if (is && !was)
        loop_pause_tasks(owner);
    else if (was && !is)
        loop_resume_tasks(service_worker->worker->loop, owner);
}

/* Returns whether channels that were held back can go on. */
static bool follow_pause(struct service_worker *service_worker)
{
    enum service_pause earlier = service_worker->pause, pause = service_worker->service->pause;
    service_worker->pause = pause;
    if (pause == PAUSE_FOR_GOOD)
        schedule_cancel_all(service_worker->worker->loop, &service_worker->timers);
    set_paused(service_worker, &service_worker->timers, service_pause_halts_channels(earlier),
               service_pause_halts_channels(pause));
    set_paused(service_worker, &service_worker->tasks, earlier == PAUSE_ALL, pause == PAUSE_ALL);
    return pause < earlier || (pause == PAUSE_FOR_GOOD && pause != earlier);
}

static void on_async(struct async *async)
{
    struct service_worker *service_worker = CONTAINER_OF(async, struct service_worker, async);
    struct service *service = service_worker->service;
    enum service_stage earlier = service_worker->stage, stage = service->stage;
    service_worker->stage = stage;

    bool changed = copy_from_service(service_worker);
    changed |= follow_pause(service_worker);
    if (atomic_exchange(&service_worker->channels_need_waking, false) || changed)
        workers.hooks->on_service_changed(service_worker);
    if (service_worker->timers_need_running) {
        schedule_run_early(service_worker->worker->loop, &service_worker->timers);
        service_worker->timers_need_running =
            false; /* Only now, so that a reader sees one or other. */
    }
    if (service->was_listed) {
        service_worker_begin(service_worker);
        if (service->ops->on_worker_sync)
            service->ops->on_worker_sync(service_worker);
    }

    if (stage == SERVICE_REMOVED && earlier < stage) {
        schedule_drain(service_worker->worker->loop, &service_worker->timers);
        service_leave(service);
    } else if (stage == SERVICE_CLOSING && earlier < stage) {
        hooks_run_owned(&service_worker->worker->loop->hooks, service_worker);
        service_leave(service);
    }
}

void service_worker_init(struct service_worker *service_worker, struct service *service,
                         struct worker *worker)
{
    *service_worker = (struct service_worker){
        .service = service, .worker = worker, .config = service_config(service)};
    async_init(&service_worker->async, worker->loop, on_async);
    list_init(&service_worker->channels);
    task_owner_init(&service_worker->tasks);
    task_owner_init(&service_worker->timers);
}
