#include "base/thread.h"

#include <unistd.h>

#include "base/clock.h"

int thread_start(const char *name, void *(*run)(void *), void *arg)
{
    pthread_t thread;
    int error = pthread_create(&thread, NULL, run, arg);
    if (error)
        return -error;
    pthread_setname_np(thread, name);
    pthread_detach(thread);
    return 0;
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
