#include "loop/offload.h"

#include "base/thread.h"

static struct {
    pthread_mutex_t lock;
    pthread_cond_t queued, idle;
    struct list queues; /* Those with work waiting, in the order of their turns. */
    struct list ready;  /* Admitted work that no thread has taken yet. */
    size_t thread_limit, threads, admitted, running;
} pool = {.lock = PTHREAD_MUTEX_INITIALIZER,
          .queued = PTHREAD_COND_INITIALIZER,
          .idle = PTHREAD_COND_INITIALIZER,
          .queues = LIST_INIT(pool.queues),
          .ready = LIST_INIT(pool.ready),
          .thread_limit = 1};

static _Thread_local struct offload *current;

void offload_set_thread_limit(size_t limit)
{
    pthread_mutex_lock(&pool.lock);
    pool.thread_limit = limit;
    pthread_mutex_unlock(&pool.lock);
}

void offload_queue_init(struct offload_queue *queue)
{
    list_init(&queue->link);
    list_init(&queue->waiting);
    queue->admitted = 0;
}

static void *work_for_ever(void *unused);

/* The next three need the lock. */

static int add_thread(void)
{
    int result = thread_start("offload", work_for_ever, NULL);
    pool.threads += result == 0;
    return result;
}

static struct offload_queue *next_in_turn(void)
{
    LIST_EACH (at, &pool.queues) {
        struct offload_queue *queue = CONTAINER_OF(at, struct offload_queue, link);
        if (pool.admitted < pool.thread_limit || queue->admitted == 0)
            return queue;
    }
    return NULL;
}

/* If a thread cannot be started, the work waits for one that exists. */
static void admit_work(void)
{
    for (struct offload_queue *queue; (queue = next_in_turn());) {
        list_append(&pool.ready, list_pop(&queue->waiting));
        list_remove(&queue->link);
        if (!list_is_empty(&queue->waiting))
            list_append(&pool.queues, &queue->link);
        queue->admitted++;
        pool.admitted++;
        pthread_cond_signal(&pool.queued);
    }
    while (pool.threads < pool.admitted && add_thread() == 0)
        continue;
}

static void complete_current(void)
{
    struct offload *offload = current;
    current = NULL;
    pthread_mutex_lock(&pool.lock);
    pool.threads -= offload->abandoned; /* Its thread will take no more. */
    offload->queue->admitted--;
    pool.admitted--;
    admit_work();
    pthread_mutex_unlock(&pool.lock);
    if (loop_post_reserved(offload->loop, &offload->completion) < 0)
        offload->completion.drop(&offload->completion);

    pthread_mutex_lock(&pool.lock); /* Only now, so that the process does not end under `drop`. */
    if (--pool.running == 0)
        pthread_cond_broadcast(&pool.idle);
    pthread_mutex_unlock(&pool.lock);
}

static void *work_for_ever(void *unused)
{
    for (;;) {
        pthread_mutex_lock(&pool.lock);
        while (list_is_empty(&pool.ready))
            pthread_cond_wait(&pool.queued, &pool.lock);
        current = CONTAINER_OF(list_pop(&pool.ready), struct offload, completion.link);
        pool.running++;
        pthread_mutex_unlock(&pool.lock);

        if (current->loop->state < LOOP_SHUT_DOWN) /* Otherwise it was counted as dropped. */
            current->work(current);
        complete_current();
    }
    return unused;
}

int offload_submit(struct offload_queue *queue, struct loop *loop, struct offload *offload)
{
    int result = loop_reserve_task(loop);
    if (result < 0)
        return result;
    offload->loop = loop;
    offload->queue = queue;

    pthread_mutex_lock(&pool.lock);
    if (pool.threads > 0 || (result = add_thread()) == 0) {
        if (list_is_empty(&queue->waiting))
            list_append(&pool.queues, &queue->link);
        list_append(&queue->waiting, &offload->completion.link);
        admit_work();
    }
    pthread_mutex_unlock(&pool.lock);

    if (result < 0)
        loop_cancel_reservation(loop);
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

bool offload_is_current(void)
{
    return current != NULL;
}

void offload_abandon_current(void)
{
    if (!current)
        return;
    current->abandoned = true;
    complete_current();
}
