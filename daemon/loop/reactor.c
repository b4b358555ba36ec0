#include "loop/reactor.h"

#include <sys/epoll.h>
#include <unistd.h>

#include "base/clock.h"

enum { EVENTS_AT_ONCE = 256 };

static void on_wake(uv_async_t *wake)
{
    uv_stop(wake->loop);
}

/* Before libuv 1.45 timers run ahead of the poll, which would then block but for the uv_stop(). */
static void on_alarm(uv_timer_t *alarm)
{
    CONTAINER_OF(alarm, struct reactor, alarm)->alarm_ms = CLOCK_NEVER;
    uv_stop(alarm->loop);
}

static void on_sockets_ready(uv_poll_t *poll, int status, int events)
{
    (void)status, (void)events;
    CONTAINER_OF(poll, struct reactor, poll)->sockets_ready = true;
}

int reactor_init(struct reactor *reactor)
{
    *reactor = (struct reactor){.now_ms = clock_now_ms(), .alarm_ms = CLOCK_NEVER};
    list_init(&reactor->queued);
    list_init(&reactor->running);

    int result = uv_loop_init(&reactor->uv);
    if (result < 0)
        return result;
    uv_timer_init(&reactor->uv, &reactor->alarm);
    reactor->epoll_fd = epoll_create1(EPOLL_CLOEXEC);
    if (reactor->epoll_fd < 0)
        result = -errno;
    if (result == 0)
        result = uv_async_init(&reactor->uv, &reactor->wake, on_wake);
    if (result == 0)
        result = uv_poll_init(&reactor->uv, &reactor->poll, reactor->epoll_fd);
    if (result == 0)
        result = uv_poll_start(&reactor->poll, UV_READABLE, on_sockets_ready);
    if (result < 0)
        reactor_close(reactor);
    return result;
}

static void close_handle(uv_handle_t *handle, void *unused)
{
    (void)unused;
    uv_close(handle, NULL);
}

void reactor_close(struct reactor *reactor)
{
    uv_walk(&reactor->uv, close_handle, NULL);
    uv_run(&reactor->uv, UV_RUN_DEFAULT);
    uv_loop_close(&reactor->uv);
    if (reactor->epoll_fd >= 0)
        close(reactor->epoll_fd);
}

void reactor_wake(struct reactor *reactor)
{
    uv_async_send(&reactor->wake);
}

static void set_alarm(struct reactor *reactor, uint64_t due_ms)
{
    if (due_ms == reactor->alarm_ms)
        return;
    reactor->alarm_ms = due_ms;
    if (due_ms == CLOCK_NEVER) {
        uv_timer_stop(&reactor->alarm);
        return;
    }
    uv_update_time(&reactor->uv);
    uv_timer_start(&reactor->alarm, on_alarm, clock_span_ms(clock_now_ms(), due_ms), 0);
}

static void gather_events(struct reactor *reactor)
{
    struct epoll_event events[EVENTS_AT_ONCE];
    int count;
    reactor->busy = false;
    reactor->polled_ms = reactor->now_ms;
    do {
        count = epoll_wait(reactor->epoll_fd, events, EVENTS_AT_ONCE, 0);
        reactor->busy |= count > 1;
        for (int i = 0; i < count; i++) {
            struct watch *watch = events[i].data.ptr;
            uint32_t seen = events[i].events;
            watch->events |= (uint8_t)((seen & EPOLLIN ? WATCH_READABLE : 0) |
                                       (seen & EPOLLOUT ? WATCH_WRITABLE : 0) |
                                       (seen & (EPOLLRDHUP | EPOLLHUP) ? WATCH_PEER_CLOSED : 0) |
                                       (seen & EPOLLPRI ? WATCH_URGENT : 0) |
                                       (seen & EPOLLERR ? WATCH_ERROR : 0));
            job_queue(reactor, watch->job);
        }
    } while (count == EVENTS_AT_ONCE);
}

static bool may_sleep(const struct reactor *reactor, uint64_t until_ms)
{
    return until_ms > reactor->now_ms && list_is_empty(&reactor->queued) &&
           list_is_empty(&reactor->running);
}

static void sleep_until(struct reactor *reactor, uint64_t until_ms)
{
    reactor->sockets_ready = false;
    set_alarm(reactor, until_ms);
    uv_run(&reactor->uv, UV_RUN_ONCE);
    reactor->now_ms = clock_now_ms();
    if (reactor->sockets_ready || until_ms <= reactor->now_ms)
        gather_events(reactor);
}

void reactor_wait(struct reactor *reactor, uint64_t until_ms)
{
    struct heap *timers = &reactor->timers;
    if (timers->least)
        until_ms = MIN(until_ms, timers->least->key);

    /* A busy loop's sockets are mostly ready again by now, and one system call finds them. */
    if (reactor->busy || !may_sleep(reactor, until_ms)) {
        reactor->now_ms = clock_now_ms();
        gather_events(reactor);
    }
    if (may_sleep(reactor, until_ms))
        sleep_until(reactor, until_ms);

    while (timers->least && timers->least->key <= reactor->polled_ms) {
        struct timer *timer = CONTAINER_OF(timers->least, struct timer, node);
        heap_remove(timers, &timer->node);
        job_queue(reactor, timer->job);
    }
}

void reactor_begin_jobs(struct reactor *reactor)
{
    list_move_all(&reactor->running, &reactor->queued);
}

bool reactor_run_job(struct reactor *reactor)
{
    struct list *link = list_pop(&reactor->running);
    if (!link)
        return false;
    struct job *job = CONTAINER_OF(link, struct job, link);
    job->run(job);
    return true;
}

void timer_fire_by(struct reactor *reactor, struct timer *timer, uint64_t due_ms)
{
    if (due_ms == CLOCK_NEVER ||
        (heap_contains(&reactor->timers, &timer->node) && timer->node.key <= due_ms))
        return;
    timer_cancel(reactor, timer);
    heap_insert(&reactor->timers, &timer->node, due_ms);
}

void timer_cancel(struct reactor *reactor, struct timer *timer)
{
    if (heap_contains(&reactor->timers, &timer->node))
        heap_remove(&reactor->timers, &timer->node);
}

int watch_start(struct reactor *reactor, struct watch *watch)
{
    struct epoll_event event = {.events = EPOLLIN | EPOLLOUT | EPOLLRDHUP | EPOLLPRI | EPOLLET,
                                .data.ptr = watch};
    if (epoll_ctl(reactor->epoll_fd, EPOLL_CTL_ADD, watch->fd, &event) < 0)
        return -errno;
    reactor->watches++;
    return 0;
}

/* close() alone would leave it in the set for as long as a child or a successor has a copy. */
void watch_stop(struct reactor *reactor, struct watch *watch)
{
    if (epoll_ctl(reactor->epoll_fd, EPOLL_CTL_DEL, watch->fd, NULL) == 0)
        reactor->watches--;
    watch->events = 0;
}
