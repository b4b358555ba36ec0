#include "builtin/spool_lock.h"

#include <errno.h>
#include <fcntl.h>
#include <poll.h>
#include <pthread.h>
#include <semaphore.h>
#include <stdbool.h>
#include <stdlib.h>
#include <sys/file.h>
#include <time.h>
#include <unistd.h>

enum { NS_PER_MS = 1000 * 1000, NS_PER_S = 1000 * NS_PER_MS };

struct spool_lock_request {
    int fd; /* A duplicate, which shares its lock with the caller's descriptor. */
    sem_t done;
    _Atomic int result;
    _Atomic int references; /* The caller's and the helper's. */
};

static int lock(int fd, int flags)
{
    return TEMP_FAILURE_RETRY(flock(fd, LOCK_EX | flags)) < 0 ? -errno : 0;
}

static void free_request(struct spool_lock_request *request)
{
    if (request->fd >= 0)
        close(request->fd);
    sem_destroy(&request->done);
    free(request);
}

static void release(struct spool_lock_request *request)
{
    if (--request->references == 0)
        free_request(request);
}

static void *run_helper(void *arg)
{
    struct spool_lock_request *request = arg;
    request->result = lock(request->fd, 0);
    sem_post(&request->done);
    release(request);
    return NULL;
}

/* NULL if there is no memory, descriptor or thread for it. */
static struct spool_lock_request *start_request(int fd)
{
    struct spool_lock_request *request = malloc(sizeof *request);
    if (!request)
        return NULL;
    *request = (struct spool_lock_request){.fd = fcntl(fd, F_DUPFD_CLOEXEC, 0), .references = 2};
    sem_init(&request->done, 0, 0);

    pthread_t helper;
    if (request->fd < 0 || pthread_create(&helper, NULL, run_helper, request) != 0) {
        free_request(request);
        return NULL;
    }
    pthread_detach(helper);
    return request;
}

static bool wait_for_helper(struct spool_lock_request *request, unsigned timeout_ms)
{
    struct timespec deadline;
    clock_gettime(CLOCK_MONOTONIC, &deadline);
    long long ns = deadline.tv_nsec + (long long)timeout_ms * NS_PER_MS;
    deadline.tv_sec += (time_t)(ns / NS_PER_S);
    deadline.tv_nsec = (long)(ns % NS_PER_S);
    return TEMP_FAILURE_RETRY(sem_clockwait(&request->done, CLOCK_MONOTONIC, &deadline)) == 0;
}

int spool_lock_take(struct spool_lock_request **request, int fd, unsigned timeout_ms)
{
    if (!*request) {
        int result = lock(fd, LOCK_NB);
        if (result != -EWOULDBLOCK)
            return result;
        *request = start_request(fd);
    }
    if (!*request) { /* Without a helper, the caller's repeated calls poll the lock. */
        poll(NULL, 0, (int)timeout_ms);
        return -EWOULDBLOCK;
    }
    if (!wait_for_helper(*request, timeout_ms))
        return -EWOULDBLOCK;

    int result = (*request)->result;
    release(*request);
    *request = NULL;
    return result;
}

void spool_lock_abandon(struct spool_lock_request *request)
{
    if (request)
        release(request);
}
