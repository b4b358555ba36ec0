#include "loop/async.h"

static void on_task(struct task *task)
{
    struct async *async = CONTAINER_OF(task, struct async, task);
    async->pending = false;
    async->on_async(async);
}

void async_init(struct async *async, struct loop *loop, void (*on_async)(struct async *async))
{
    *async = (struct async){.task.run = on_task,
                            .loop = loop,
                            .on_async = on_async,
                            .sending = PTHREAD_MUTEX_INITIALIZER};
}

void async_send(struct async *async)
{
    pthread_mutex_lock(&async->sending); /* So that a second sender finds the task queued. */
    if (!atomic_exchange(&async->pending, true))
        loop_post(async->loop, &async->task);
    pthread_mutex_unlock(&async->sending);
}
