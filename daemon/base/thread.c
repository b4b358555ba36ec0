#include "base/thread.h"

#include <errno.h>
#include <stdlib.h>
#include <unistd.h>

#include "base/clock.h"

struct start {
    const char *name;
    void *(*run)(void *), *arg;
};

static void *name_and_run(void *arg)
{
    struct start start = *(struct start *)arg;
    free(arg);
    pthread_setname_np(pthread_self(), start.name);
    return start.run(start.arg);
}

/* Detached from the start: glibc's pthread_detach() can use freed memory if the thread is ending.
 */
int thread_start(const char *name, void *(*run)(void *), void *arg)
{
    struct start *start = malloc(sizeof *start);
    if (!start)
        return -ENOMEM;
    *start = (struct start){name, run, arg};

    pthread_t thread;
    pthread_attr_t attributes;
    pthread_attr_init(&attributes);
    pthread_attr_setdetachstate(&attributes, PTHREAD_CREATE_DETACHED);
    int error = pthread_create(&thread, &attributes, name_and_run, start);
    pthread_attr_destroy(&attributes);
    if (error)
        free(start);
    return -error;
}

bool thread_wait(pthread_cond_t *condition, pthread_mutex_t *mutex, uint64_t deadline_ms)
{
    if (deadline_ms == CLOCK_NEVER)
        return pthread_cond_wait(condition, mutex) == 0;
    struct timespec deadline = {.tv_sec = (time_t)(deadline_ms / 1000),
                                .tv_nsec = (long)(deadline_ms % 1000) * 1000000};
    return pthread_cond_clockwait(condition, mutex, CLOCK_MONOTONIC, &deadline) == 0;
}

void thread_park(void)
{
    for (;;)
        pause();
}
