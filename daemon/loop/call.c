#include "loop/call.h"

#include <errno.h>
#include <stdlib.h>

#include "base/clock.h"
#include "base/thread.h"

struct call {
    struct task task;
    void (*fn)(void *);
    void *arg;
    enum { CALL_WAITING, CALL_RUNNING, CALL_DONE, CALL_ABANDONED } state;
};

static pthread_mutex_t lock = PTHREAD_MUTEX_INITIALIZER; /* Over every call's state. */
static pthread_cond_t done = PTHREAD_COND_INITIALIZER;

static void on_call(struct task *task)
{
    struct call *call = CONTAINER_OF(task, struct call, task);
    pthread_mutex_lock(&lock);
    bool abandoned = call->state == CALL_ABANDONED;
    call->state = CALL_RUNNING;
    pthread_mutex_unlock(&lock);
    if (abandoned) {
        free(call);
        return;
    }
    call->fn(call->arg);
    pthread_mutex_lock(&lock);
    call->state = CALL_DONE;
    pthread_cond_broadcast(&done);
    pthread_mutex_unlock(&lock);
}

static int post_and_wait(struct loop *loop, struct call *call, uint64_t deadline_ms)
{
    int result = loop_post(loop, &call->task);
    pthread_mutex_lock(&lock);
    while (result == 0 && call->state != CALL_DONE) {
        if (!thread_wait(&done, &lock, call->state == CALL_WAITING ? deadline_ms : CLOCK_NEVER) &&
            call->state == CALL_WAITING) {
            call->state = CALL_ABANDONED;
            result = -ETIMEDOUT;
        }
    }
    pthread_mutex_unlock(&lock);
    return result;
}

int loop_call(struct loop *loop, void (*fn)(void *), void *arg, uint64_t deadline_ms)
{
    struct call call = {.task.run = on_call, .fn = fn, .arg = arg};
    if (deadline_ms == CLOCK_NEVER)
        return post_and_wait(loop, &call, deadline_ms);

    struct call *lasting = malloc(sizeof *lasting); /* It may outlive the wait. */
    if (!lasting)
        return -ENOMEM;
    *lasting = call;
    int result = post_and_wait(loop, lasting, deadline_ms);
    if (result != -ETIMEDOUT)
        free(lasting);
    return result; /* NOLINT(clang-analyzer-unix.Malloc): on_call() frees an abandoned call. */
}
