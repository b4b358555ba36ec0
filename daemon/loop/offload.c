#include "loop/offload.h"

#include "base/thread.h"

static struct {
    pthread_mutex_t lock;
    pthread_cond_t queued, idle;
    struct list queue;
    size_t thread_limit, threads, waiting, running;
} pool = {.lock = PTHREAD_MUTEX_INITIALIZER,
          .queued = PTHREAD_COND_INITIALIZER,
          .idle = PTHREAD_COND_INITIALIZER,
          .queue = LIST_INIT(pool.queue),
          .thread_limit = 1};

static _Thread_local struct offload *current;

void offload_set_thread_limit(size_t limit)
{
    pthread_mutex_lock(&pool.lock);
    pool.thread_limit = limit;
    pthread_mutex_unlock(&pool.lock);
}

static void complete_current(void)
{
    struct offload *offload = current;
    current = NULL;
    pthread_mutex_lock(&pool.lock);
    if (--pool.running == 0)
        pthread_cond_broadcast(&pool.idle);
    pthread_mutex_unlock(&pool.lock);
    if (loop_deliver(offload->loop, &offload->completion) < 0)
        offload->completion.drop(&offload->completion);
}

static void *work_for_ever(void *unused)
{
    for (;;) {
        pthread_mutex_lock(&pool.lock);
        while (list_is_empty(&pool.queue))
            pthread_cond_wait(&pool.queued, &pool.lock);
        current = CONTAINER_OF(list_pop(&pool.queue), struct offload, completion.link);
        pool.waiting--;
        pool.running++;
        pthread_mutex_unlock(&pool.lock);

        if (current->loop->state < LOOP_SHUT_DOWN) /* Otherwise it was counted as dropped. */
            current->work(current);
        complete_current();
    }
    return unused;
}

/* Under the lock. Fails only if there is no thread at all to do the work. */
static int grow_if_needed(void)
{
    if (pool.waiting + pool.running <= pool.threads || pool.threads >= pool.thread_limit)
        return 0;
    int result = thread_start("offload", work_for_ever, NULL);
    pool.threads += result == 0;
    return pool.threads > 0 ? 0 : result;
}

int offload_submit(struct loop *loop, struct offload *offload)
{
    int result = loop_promise(loop);
    if (result < 0)
        return result;
    offload->loop = loop;

    pthread_mutex_lock(&pool.lock);
    pool.waiting++;
    result = grow_if_needed();
    if (result == 0)
        list_append(&pool.queue, &offload->completion.link);
    else
        pool.waiting--;
    pthread_mutex_unlock(&pool.lock);

    if (result == 0)
        pthread_cond_signal(&pool.queued);
    else
        loop_retract(loop);
    return result;
}

size_t offload_wait(uint64_t deadline_ms)
{
    pthread_mutex_lock(&pool.lock);
    while (pool.running > 0 && thread_wait(&pool.idle, &pool.lock, deadline_ms))
        continue;
    size_t running = pool.running;
    pthread_mutex_unlock(&pool.lock);
    return running;
}

void offload_abandon_current(void)
{
    if (!current)
        return;
    current->abandoned = true;
    complete_current();
    pthread_mutex_lock(&pool.lock);
    pool.threads--;
    grow_if_needed();
    pthread_mutex_unlock(&pool.lock);
}
