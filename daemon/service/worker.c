#include "service/worker.h"

#include <errno.h>
#include <fcntl.h>
#include <stdlib.h>

#include "channel/budget.h"
#include "channel/settle.h"
#include "loop/call.h"

struct workers workers;

static pthread_mutex_t shorter_lock = PTHREAD_MUTEX_INITIALIZER;
static struct drain_params shorter;

static struct worker *worker_of(const struct loop *loop)
{
    return &workers.each[loop - workers.group.loops];
}

void worker_visit_channels(struct worker *worker, void (*visit)(struct channel *, void *),
                           void *arg)
{
    SERVICES_EACH (service)
        LIST_EACH (at, &service->workers[worker->index].channels)
            visit(channel_of_link(at), arg);
}

static void drain_channel(struct channel *channel, void *unused)
{
    (void)unused;
    service_worker_apply_drains(channel->service_worker, channel);
}

static void on_drain(struct loop *loop)
{
    worker_visit_channels(worker_of(loop), drain_channel, NULL);
}

static void cut_channel(struct channel *channel, void *unused)
{
    (void)unused;
    settle_cut(channel);
}

static void on_cut(struct loop *loop)
{
    worker_visit_channels(worker_of(loop), cut_channel, NULL);
}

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

static int worker_init(struct worker *worker, size_t index)
{
    struct loop *loop = &workers.group.loops[index];
    loop->on_drain = on_drain;
    loop->on_cut = on_cut;
    loop->on_reenter = on_reenter;
    worker->loop = loop;
    worker->index = index;
    budget_init_worker(worker);
    throttle_init(&worker->throttle, &loop->reactor);

    if (!(worker->scratch.buffer = malloc(WORKER_READ_BYTES)))
        return -ENOMEM;
    if (pipe2(worker->scratch.pipe, O_CLOEXEC | O_NONBLOCK) < 0)
        return -errno;
    fcntl(worker->scratch.pipe[0], F_SETPIPE_SZ, WORKER_READ_BYTES); /* Smaller is only slower. */
    return 0;
}

int workers_start(size_t count)
{
    if (!(workers.each = calloc(count, sizeof *workers.each)))
        return -ENOMEM;
    int result = group_init(&workers.group, "worker", count);
    for (size_t i = 0; result == 0 && i < count; i++)
        result = worker_init(&workers.each[i], i);
    if (result == 0)
        result = group_start(&workers.group);
    workers.running = result == 0;
    return result;
}

static void do_nothing(void *unused)
{
    (void)unused;
}

void workers_catch_up(uint64_t deadline_ms)
{
    for (size_t i = 0; i < workers.group.count; i++)
        loop_call(workers.each[i].loop, do_nothing, NULL, deadline_ms);
}

void workers_stop(struct drain_params drain, uint64_t quiet_period_ms, uint64_t timeout_ms)
{
    workers.drain = drain;
    group_stop(&workers.group, (int64_t)quiet_period_ms, (int64_t)timeout_ms);
}

void workers_shorten_drain(struct drain_params drain)
{
    pthread_mutex_lock(&shorter_lock);
    shorter = drain;
    pthread_mutex_unlock(&shorter_lock);
    group_shorten(&workers.group, drain.start_ms + drain.timeout_ms);
    workers_wake_channels();
}

void workers_wake_channels(void)
{
    SERVICES_EACH (service) {
        for (size_t i = 0; i < workers.group.count; i++)
            service->workers[i].channels_need_waking = true;
        service_notify_workers(service);
    }
}

struct drain_params workers_shorter_drain(void)
{
    pthread_mutex_lock(&shorter_lock);
    struct drain_params drain = shorter;
    pthread_mutex_unlock(&shorter_lock);
    return drain;
}
