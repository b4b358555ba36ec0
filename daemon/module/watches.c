/*
 * Each loop of a service has an epoll set of its own, which the reactor watches as one descriptor.
 * It is level-triggered, as libraries expect. And if a module closes a descriptor too early, and
 * its number is given to a channel, nothing that the module then asks for can touch that channel.
 */
#include "module/watches.h"

#include <errno.h>
#include <search.h>
#include <stdlib.h>
#include <sys/epoll.h>
#include <unistd.h>

#include "io/descriptors.h"

enum { CALLS_FOR_EACH_TURN = 64 };

struct watched {
    int fd; /* First, so that a pointer to a descriptor serves as a key in the tree. */
    unsigned events;
    lull_watch_fn *fn;
    void *arg;
};

struct watches {
    struct service_worker *service_worker;
    struct job job;
    struct watch set;
    void *by_fd;
};

static int compare_fds(const void *a, const void *b)
{
    return *(const int *)a - *(const int *)b;
}

static struct watched *find(struct watches *watches, int fd)
{
    struct watched **found = tfind(&fd, &watches->by_fd, compare_fds);
    return found ? *found : NULL;
}

static struct reactor *reactor_of(const struct watches *watches)
{
    return &watches->service_worker->worker->loop->reactor;
}

/* Takes one event at a time, since each call may change the set. Returns whether there was one. */
static bool call_next(struct watches *watches)
{
    struct epoll_event event;
    if (epoll_wait(watches->set.fd, &event, 1, 0) != 1)
        return false;
    job_queue(reactor_of(watches), &watches->job); /* First, since `fn` may call exit(). */
    const struct watched *watched = find(watches, event.data.fd);
    unsigned ready = (event.events & (EPOLLIN | EPOLLERR | EPOLLHUP) ? LULL_READABLE : 0) |
                     (event.events & (EPOLLOUT | EPOLLERR | EPOLLHUP) ? LULL_WRITABLE : 0);
    if (watched)
        watched->fn(watched->fd, ready & watched->events, watched->arg);
    return true;
}

static void on_ready(struct job *job)
{
    struct watches *watches = CONTAINER_OF(job, struct watches, job);
    struct service_worker *service_worker = watches->service_worker;
    if (task_owner_is_paused(&service_worker->timers)) {
        list_append(&service_worker->timers.jobs, &job->link);
        return;
    }
    if (service_worker->pause == PAUSE_FOR_GOOD || service_worker->stage >= SERVICE_CLOSING)
        return;
    for (int i = 0; i < CALLS_FOR_EACH_TURN && call_next(watches); i++)
        continue;
}

static int make_watches(struct module_loop *loop)
{
    struct watches *watches = calloc(1, sizeof *watches);
    if (!watches)
        return -ENOMEM;
    watches->service_worker = loop->service_worker;
    job_init(&watches->job, on_ready);
    watches->set = (struct watch){.job = &watches->job, .fd = epoll_create1(EPOLL_CLOEXEC)};
    int result = watches->set.fd < 0 ? -errno : watch_start(reactor_of(watches), &watches->set);
    if (result < 0) {
        if (watches->set.fd >= 0)
            close(watches->set.fd);
        free(watches);
        return result;
    }
    descriptors_take(1);
    loop->watches = watches;
    return 0;
}

void watches_free(struct module_loop *loop)
{
    struct watches *watches = loop->watches;
    if (!watches)
        return;
    loop->watches = NULL;
    job_cancel(&watches->job);
    watch_stop(reactor_of(watches), &watches->set);
    close(watches->set.fd);
    descriptors_return(1);
    tdestroy(watches->by_fd, free);
    free(watches);
}

static void forget(struct watches *watches, struct watched *watched)
{
    epoll_ctl(watches->set.fd, EPOLL_CTL_DEL, watched->fd, NULL);
    tdelete(watched, &watches->by_fd, compare_fds);
    free(watched);
}

static struct watched *add(struct watches *watches, int fd)
{
    struct watched *watched = calloc(1, sizeof *watched);
    if (watched)
        watched->fd = fd;
    if (watched && tsearch(watched, &watches->by_fd, compare_fds))
        return watched;
    free(watched);
    return NULL;
}

static int set(struct watches *watches, struct watched wanted)
{
    struct watched *watched = find(watches, wanted.fd);
    if (!watched && !(watched = add(watches, wanted.fd)))
        return -ENOMEM;
    struct epoll_event event = {.events = (wanted.events & LULL_READABLE ? EPOLLIN : 0U) |
                                          (wanted.events & LULL_WRITABLE ? EPOLLOUT : 0U),
                                .data.fd = wanted.fd};
    /* A library may have closed it, and opened another under the same number. */
    if (epoll_ctl(watches->set.fd, EPOLL_CTL_MOD, wanted.fd, &event) < 0 &&
        (errno != ENOENT || epoll_ctl(watches->set.fd, EPOLL_CTL_ADD, wanted.fd, &event) < 0)) {
        int result = -errno;
        forget(watches, watched);
        return result;
    }
    *watched = wanted;
    return 0;
}

int lull_watch(lull_loop *loop, int fd, unsigned events, lull_watch_fn *fn, void *arg)
{
    struct service_worker *service_worker = service_worker_of(loop);
    struct module_loop *own = module_loop_of(service_worker);
    if (!service_worker_is_current(service_worker))
        return -EPERM;
    if (fd < 0 || (events & ~(unsigned)(LULL_READABLE | LULL_WRITABLE)) || (events && !fn))
        return -EINVAL;
    if (events == 0) {
        struct watched *watched = own->watches ? find(own->watches, fd) : NULL;
        if (watched)
            forget(own->watches, watched);
        return 0;
    }
    if (service_worker->stage >= SERVICE_CLOSING)
        return -ESHUTDOWN;
    int result = own->watches ? 0 : make_watches(own);
    return result < 0 ? result : set(own->watches, (struct watched){fd, events, fn, arg});
}
