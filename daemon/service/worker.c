#include "service/worker.h"

#include <errno.h>
#include <fcntl.h>
#include <stdlib.h>

#include "loop/call.h"

struct workers workers;

static pthread_mutex_t shorter_lock = PTHREAD_MUTEX_INITIALIZER;
static struct drain_params shorter;

static int worker_init(struct worker *worker, size_t index)
{
    struct loop *loop = &workers.group.loops[index];
    loop->on_drain = workers.hooks->on_drain;
    loop->on_cut = workers.hooks->on_cut;
    loop->on_reenter = workers.hooks->on_reenter;
    worker->loop = loop;
    worker->index = index;
    workers.hooks->on_init(worker);

    if (!(worker->scratch.buffer = malloc(WORKER_READ_BYTES)))
        return -ENOMEM;
    if (pipe2(worker->scratch.pipe, O_CLOEXEC | O_NONBLOCK) < 0)
        return -errno;
    fcntl(worker->scratch.pipe[0], F_SETPIPE_SZ, WORKER_READ_BYTES); /* Smaller is only slower. */
    return 0;
}

int workers_start(size_t count, const struct worker_hooks *hooks)
{
    workers.hooks = hooks;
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

bool workers_call(void (*fn)(void *worker), uint64_t deadline_ms)
{
    bool answered = true;
    for (size_t i = 0; i < workers.group.count; i++)
        answered &= loop_call(workers.each[i].loop, fn, &workers.each[i], deadline_ms) == 0;
    return answered;
}

static void do_nothing(void *worker)
{
    (void)worker;
}

bool workers_catch_up(uint64_t deadline_ms)
{
    return workers_call(do_nothing, deadline_ms);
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
}

struct drain_params workers_shorter_drain(void)
{
    pthread_mutex_lock(&shorter_lock);
    struct drain_params drain = shorter;
    pthread_mutex_unlock(&shorter_lock);
    return drain;
}
