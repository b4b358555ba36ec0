/*
 * The reactor waits, with libuv, and turns what happened into jobs. Owned by one thread; only
 * reactor_wake() is for the others.
 *
 * A socket that became ready or a timer that fell due only queues its job, and jobs run outside
 * uv_run(). So an object may be freed at any time, several events for one connection cost one
 * run, and a thread that calls exit() inside a job can come back and serve the rest.
 *
 * A timer fires only after a poll that began at or after its time. So however long the thread was
 * busy or paused, the job sees what had arrived by the deadline.
 *
 * Sockets are in an edge-triggered epoll set that libuv watches as a single descriptor. A uv_poll_t
 * for each socket is much slower once a thousand are ready at once; docs/architecture.md has the
 * figures.
 */
#pragma once

#include <uv.h>

#include "base/list.h"
#include "loop/heap.h"

/* Something to do on this thread, soon. Queuing it again before it has run changes nothing. */
struct job {
    struct list link;
    void (*run)(struct job *job);
};

struct timer {
    struct heap_node node;
    struct job *job;
};

enum watch_event {
    WATCH_READABLE = UV_READABLE,
    WATCH_WRITABLE = UV_WRITABLE,
    WATCH_PEER_CLOSED = UV_DISCONNECT,
    WATCH_URGENT = UV_PRIORITIZED,
    WATCH_ERROR = UV_PRIORITIZED << 1,
};

struct watch {
    struct job *job;
    int fd;
    uint8_t events; /* Each stays set until the owner has used it up and calls watch_clear(). */
};

struct reactor {
    uv_loop_t uv;
    uv_async_t wake;
    uv_timer_t alarm;
    uv_poll_t poll;
    int epoll_fd;
    bool sockets_ready;
    bool busy;          /* The last look found more than one socket ready. */
    uint64_t now_ms;    /* As of the last wait, or later: a job may refresh it. */
    uint64_t polled_ms; /* Every event from before this moment has been gathered. */
    uint64_t alarm_ms;
    struct heap timers;
    struct list queued, running;
    _Atomic size_t watches; /* For any thread to read. */
};

int reactor_init(struct reactor *reactor);
void reactor_close(struct reactor *reactor);

/* Ends the current or the next wait. Any thread, until reactor_close(). */
void reactor_wake(struct reactor *reactor);

/* Queues the jobs of ready sockets and due timers; if there are none, waits until `until_ms`. */
void reactor_wait(struct reactor *reactor, uint64_t until_ms);

/* Lines up the jobs queued so far. Those that they queue wait a turn, so none starves. */
void reactor_begin_jobs(struct reactor *reactor);

/* Runs the first job in the line. Returns false if there is none. */
bool reactor_run_job(struct reactor *reactor);

static inline void job_init(struct job *job, void (*run)(struct job *job))
{
    list_init(&job->link);
    job->run = run;
}

static inline bool job_is_queued(const struct job *job)
{
    return !list_is_empty(&job->link);
}

static inline void job_queue(struct reactor *reactor, struct job *job)
{
    if (!job_is_queued(job))
        list_append(&reactor->queued, &job->link);
}

static inline void job_cancel(struct job *job)
{
    list_remove(&job->link);
}

/*
 * Makes sure that the timer's job runs by `due_ms`. An earlier time stands, so a busy connection
 * never touches the heap: its job looks at the state when the timer fires, and asks again.
 */
void timer_fire_by(struct reactor *reactor, struct timer *timer, uint64_t due_ms);
void timer_cancel(struct reactor *reactor, struct timer *timer);

/* Starts or stops gathering the events of `watch->fd`. Stop before closing it. */
int watch_start(struct reactor *reactor, struct watch *watch);
void watch_stop(struct reactor *reactor, struct watch *watch);

static inline void watch_clear(struct watch *watch, unsigned events)
{
    watch->events &= (uint8_t)~events;
}
