#include "channel/channels.h"

#include "channel/budget.h"
#include "channel/settle.h"
#include "channel/throttle.h"

void channels_visit(struct worker *worker, void (*visit)(struct channel *, void *), void *arg)
{
    SERVICES_EACH (service)
        LIST_EACH (at, &service->workers[worker->index].channels)
            visit(channel_of_link(at), arg);
}

static void drain_channel(struct channel *channel, void *unused)
{
    (void)unused;
    settle_apply_drains(channel);
}

static void on_drain(struct loop *loop)
{
    channels_visit(worker_of(loop), drain_channel, NULL);
}

static void cut_channel(struct channel *channel, void *unused)
{
    (void)unused;
    settle_cut(channel);
}

static void on_cut(struct loop *loop)
{
    channels_visit(worker_of(loop), cut_channel, NULL);
}

/* The channel's job was cut short by exit(), so it must run again to finish the channel. */
static void on_reenter(struct loop *loop)
{
    struct worker *worker = worker_of(loop);
    struct channel *channel = worker->current;
    worker->current = NULL;
    if (channel) {
        channel->interrupted = true;
        job_queue(&loop->reactor, &channel->job);
    }
}

static void on_service_changed(struct service_worker *service_worker)
{
    LIST_EACH (at, &service_worker->channels) {
        settle_apply_drains(channel_of_link(at));
        /* Even one that has ended, since a pause may have kept its job from freeing it. */
        job_queue(&service_worker->worker->loop->reactor, &channel_of_link(at)->job);
    }
}

static void on_init(struct worker *worker)
{
    budget_init_worker(worker);
    throttle_init_worker(worker);
}

const struct worker_hooks channels_hooks = {
    .on_init = on_init,
    .on_drain = on_drain,
    .on_cut = on_cut,
    .on_reenter = on_reenter,
    .on_service_changed = on_service_changed,
};
