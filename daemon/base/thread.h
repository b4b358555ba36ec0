/* Starting threads, and waiting with a deadline. Any thread. */
#pragma once

#include <pthread.h>
#include <stdbool.h>
#include <stdint.h>

/*
 * Starts a detached thread. lulld joins none: any of them may be stuck in someone else's code when
 * the deadline comes. Returns 0 or a negative errno.
 */
int thread_start(const char *name, void *(*run)(void *), void *arg);

/* Waits on `condition`. Returns false once the deadline, which may be CLOCK_NEVER, has passed. */
bool thread_wait(pthread_cond_t *condition, pthread_mutex_t *mutex, uint64_t deadline_ms);

/* Gives up the calling thread until the process ends. */
_Noreturn void thread_park(void);
