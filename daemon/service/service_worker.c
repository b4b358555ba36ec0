#include "service/service_worker.h"

#include "base/clock.h"
#include "channel/settle.h"
#include "loop/schedule.h"

void share_begin(struct share *share)
{
    if (share->begun)
        return;
    share->begun = true;
    if (share->service->kind->begin_share)
        share->service->kind->begin_share(share);
}

void share_apply_orders(struct share *share, struct channel *channel)
{
    if (share->order.start_ms)
        settle_drain_and_cut(channel, &share->order);
    if (!share->worker->loop->told || share->service->background)
        return;
    settle_drain(channel, &workers.order);
    struct drain_order hastened = workers_hastened_order();
    if (hastened.start_ms)
        settle_drain(channel, &hastened);
}

/* Returns whether the channels have anything new to act on. */
static bool copy_facts(struct share *share)
{
    const struct service_config *earlier = share->config;
    share->config = service_config(share->service);
    bool changed = earlier->idle_timeout_ms != share->config->idle_timeout_ms ||
                   earlier->silence_ms != share->config->silence_ms ||
                   earlier->last_call_ms != share->config->last_call_ms;
    service_config_release(earlier);

    struct drain_order order = service_order(share->service);
    changed |= share->order.start_ms != order.start_ms;
    share->order = order;
    return changed;
}

static void on_ring(struct bell *bell)
{
    struct share *share = CONTAINER_OF(bell, struct share, bell);
    struct service *service = share->service;
    enum service_stage earlier = share->stage, stage = service->stage;
    share->stage = stage;

    bool changed = copy_facts(share);
    if (atomic_exchange(&share->channels_need_waking, false) || changed)
        LIST_EACH (at, &share->channels) {
            share_apply_orders(share, channel_of_link(at));
            channel_wake(channel_of_link(at));
        }
    if (service->was_listed) {
        share_begin(share);
        if (service->kind->sync_share)
            service->kind->sync_share(share);
    }

    if (stage == SERVICE_REMOVED && earlier < stage) {
        schedule_drain(share->worker->loop, &share->tasks);
        service_leave(service);
    } else if (stage == SERVICE_CLOSING && earlier < stage) {
        hooks_run_owned(&share->worker->loop->hooks, share);
        service_leave(service);
    }
}

void share_init(struct share *share, struct service *service, struct worker *worker)
{
    *share =
        (struct share){.service = service, .worker = worker, .config = service_config(service)};
    bell_init(&share->bell, worker->loop, on_ring);
    list_init(&share->channels);
    task_owner_init(&share->tasks);
}
