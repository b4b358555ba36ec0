#include "boss/boss.h"

#include <fcntl.h>
#include <sched.h>
#include <string.h>

#include "base/clock.h"
#include "base/log.h"
#include "base/socket.h"
#include "boss/accept.h"
#include "io/descriptors.h"
#include "loop/call.h"
#include "service/worker.h"

enum { RETRY_MS = 100 };

static struct {
    struct group group;
    struct reactor *reactor;
    struct async room;
    struct list listeners;
    bool paused, has_batch_policy;
    void (*on_closed)(uint64_t id);
} boss = {.listeners = LIST_INIT(boss.listeners)};

/* ---- One listener ---- */

/* Counts the clients still to be accepted as the service's, so that it is not yet "drained". */
static void publish_owed(struct listener *listener, size_t owed)
{
    listener->service->queued += owed - listener->clients_published; /* Wraps to a subtraction. */
    bool was_last = owed == 0 && listener->clients_published > 0;
    listener->clients_published = owed;
    if (was_last)
        services_announce_drained();
}

static void forget(struct listener *listener)
{
    struct service *service = listener->service;
    bool held_workers = listener->state == LISTENER_EMPTYING;
    publish_owed(listener, 0);
    job_cancel(&listener->job);
    timer_cancel(boss.reactor, &listener->timer);
    if (listener->watched)
        watch_stop(boss.reactor, &listener->watch);
    service_config_release(listener->config);
    listener_free(listener);
    service_leave(service);
    if (held_workers)
        group_release(&workers.group);
}

static void close_for_good(struct listener *listener)
{
    if (!listener->activated) {
        size_t waiting = socket_waiting_clients(listener->watch.fd); /* MIN evaluates twice. */
        size_t cut = MIN(listener->clients_owed, waiting);
        if (cut > 0)
            log_warning("%s: %zu clients were cut in the accept queue", listener->service->name,
                        cut);
        counters_add(&listener->service->at_boss, COUNTER_CUT, cut);
        if (listener_is_unix(listener))
            socket_file_remove(&listener->file);
        shutdown(listener->watch.fd, SHUT_RD); /* Stops listening in every process that has it. */
        boss.on_closed(listener->id);
    }
    forget(listener);
}

static void wake_listeners(struct async *unused)
{
    (void)unused;
    LIST_EACH (at, &boss.listeners)
        job_queue(boss.reactor, &listener_of(at)->job);
}

static void on_room(void)
{
    async_send(&boss.room);
}

/* See accept_clients(). While a reload replaces the partner there are two, and the last is new. */
static struct listener *find_partner(const struct listener *listener)
{
    struct listener *partner = NULL;
    if (listener->family == AF_UNSPEC)
        return NULL;
    LIST_EACH (at, &boss.listeners)
        if (listener_of(at)->id == listener->id && listener_of(at)->family != listener->family)
            partner = listener_of(at);
    return partner;
}

/* Accepts a batch if it can, and arranges to go on. */
static enum accept_outcome try_to_accept(struct listener *listener)
{
    enum accept_outcome outcome = ACCEPT_FAILED;
    if (boss.reactor->now_ms >= listener->retry_ms) {
        listener->watched = listener->watched || watch_start(boss.reactor, &listener->watch) == 0;
        outcome = accept_clients(listener, find_partner(listener), on_room);
        if (outcome == ACCEPT_FAILED || !listener->watched)
            listener->retry_ms = boss.reactor->now_ms + RETRY_MS;
    }
    if (listener->retry_ms > boss.reactor->now_ms)
        timer_fire_by(boss.reactor, &listener->timer, listener->retry_ms);
    else if (outcome == ACCEPT_NO_DESCRIPTOR)
        timer_fire_by(boss.reactor, &listener->timer, boss.reactor->now_ms + RETRY_MS);
    else if (outcome == ACCEPT_MORE)
        job_queue(boss.reactor, &listener->job);
    return outcome;
}

/* Also accepts later arrivals, up to the backlog, but does not wait for them. */
static void empty_and_close(struct listener *listener)
{
    enum accept_outcome outcome;
    do {
        outcome = try_to_accept(listener);
    } while (outcome == ACCEPT_MORE && listener->clients_tolerated > 0);

    size_t waiting = socket_waiting_clients(listener->watch.fd);
    if (outcome == ACCEPT_EMPTY || waiting == 0)
        listener->clients_owed = 0;
    if (listener->clients_owed == 0 || boss.reactor->now_ms >= listener->give_up_ms) {
        close_for_good(listener);
    } else {
        publish_owed(listener, MIN(listener->clients_owed, waiting));
        timer_fire_by(boss.reactor, &listener->timer, listener->give_up_ms);
    }
}

static void on_job(struct job *job)
{
    struct listener *listener = CONTAINER_OF(job, struct listener, job);
    if (listener->state == LISTENER_EMPTYING)
        empty_and_close(listener);
    else if (listener->state == LISTENER_ACCEPTING && !boss.paused)
        try_to_accept(listener);
}

/*
 * Returns how many clients must still be accepted. A unix socket's queue cannot always be measured,
 * but nobody can join it once the file has gone, so all that it can hold are owed.
 */
static size_t close_queue(struct listener *listener)
{
    if (!listener_is_unix(listener))
        return socket_waiting_clients(listener->watch.fd);
    socket_file_remove(&listener->file);
    size_t waiting = socket_waiting_clients(listener->watch.fd);
    return MAX(waiting, (size_t)listener->config->backlog + 1);
}

static void stop_listener(struct listener *listener, bool for_good, uint64_t deadline_ms)
{
    if (listener->activated && for_good) {
        forget(listener); /* Its queue waits for the next start. */
    } else if (listener->activated) {
        listener->state = LISTENER_PARKED;
    } else if (listener->state != LISTENER_EMPTYING) {
        group_hold(&workers.group);
        listener->state = LISTENER_EMPTYING;
        listener->clients_owed = close_queue(listener);
        listener->clients_tolerated = (size_t)listener->config->backlog;
        listener->give_up_ms = deadline_ms;
        listener->retry_ms = 0;
        empty_and_close(listener);
    }
}

static void follow_config(struct listener *listener)
{
    if (listener->config)
        service_config_release(listener->config);
    listener->config = service_config(listener->service);
    if (listener->state == LISTENER_EMPTYING)
        return;
    int fd = listener->watch.fd;
    fcntl(fd, F_SETFL, O_NONBLOCK);
    socket_prepare(fd, (uint64_t)listener->config->keepalive_ms);
    if (listener->activated) /* The rest is for its socket unit to say. */
        return;
    if (endpoint_is_loopback(&listener->address))
        socket_skip_pacing(fd);
    listen(fd, (int)listener->config->backlog);
}

/* ---- What other threads ask for ---- */

static void call(void (*fn)(void *), void *arg)
{
    if (boss.reactor)
        loop_call(boss_loop(), fn, arg, CLOCK_NEVER);
}

static void let_go(void *taken)
{
    LIST_EACH (other, (struct list *)taken)
        LIST_EACH (at, &boss.listeners)
            if (listener_of(at)->id == listener_of(other)->id)
                forget(listener_of(at));
}

void boss_release(struct list *taken)
{
    call(let_go, taken);
}

/* Another service's share of a dual-stack socket lasts until that service gives it up. */
static bool is_replaced(const struct listener *old, struct list *listeners)
{
    LIST_EACH (at, listeners) {
        const struct listener *next = listener_of(at);
        if (next->id == old->id && (next->service == old->service || next->family == AF_UNSPEC ||
                                    next->family == old->family))
            return true;
    }
    return false;
}

static void add(void *listeners)
{
    LIST_EACH (at, &boss.listeners) {
        listener_of(at)->is_latest = false;
        if (is_replaced(listener_of(at), listeners))
            forget(listener_of(at));
    }
    for (struct list *link; (link = list_pop(listeners));) {
        struct listener *listener = listener_of(link);
        service_enter(listener->service);
        listener->is_fresh = false;
        listener->is_latest = true;
        listener->state =
            service_is_drained(listener->service) ? LISTENER_PARKED : LISTENER_ACCEPTING;
        job_init(&listener->job, on_job);
        listener->watch.job = listener->timer.job = &listener->job;
        list_append(&boss.listeners, link);
    }
    size_t count = 0;
    LIST_EACH (at, &boss.listeners) {
        follow_config(listener_of(at));
        count++;
    }
    descriptors_count(&workers.group, count);
    LIST_EACH (at, &boss.listeners)
        if (listener_of(at)->has_lost_file)
            stop_listener(listener_of(at), true, CLOCK_NEVER);
    wake_listeners(NULL);
}

void boss_add(struct list *listeners)
{
    call(add, listeners);
}

struct copying {
    struct service *service;
    struct list *inherited;
    int result;
};

static void copy(void *arg)
{
    struct copying *copying = arg;
    LIST_EACH (at, &boss.listeners) {
        struct listener *listener = listener_of(at);
        /* One that is emptying is on its way out, unless its own service wants it back. */
        if (copying->result < 0 || (copying->service ? listener->service != copying->service
                                                     : listener->state == LISTENER_EMPTYING))
            continue;
        copying->result = listeners_add_copy(copying->inherited, listener);
    }
}

int boss_copy(struct service *service, struct list *inherited)
{
    struct copying copying = {service, inherited, 0};
    call(copy, &copying);
    return copying.result;
}

static void copy_dual_stack(void *arg)
{
    struct copying *copying = arg;
    LIST_EACH (at, &boss.listeners)
        if (copying->result == 0 && listener_of(at)->is_dual_stack)
            copying->result = listeners_add_copy(copying->inherited, listener_of(at));
}

int boss_copy_dual_stack(struct list *inherited)
{
    struct copying copying = {.inherited = inherited};
    call(copy_dual_stack, &copying);
    return copying.result;
}

struct stopping {
    struct service *service; /* NULL: all but those in the background. */
    bool for_good;
    uint64_t deadline_ms;
};

static void stop(void *arg)
{
    const struct stopping *stopping = arg;
    LIST_EACH (at, &boss.listeners) {
        struct service *service = listener_of(at)->service;
        if (stopping->service ? service == stopping->service : !service->background)
            stop_listener(listener_of(at), stopping->for_good, stopping->deadline_ms);
    }
}

void boss_stop_service(struct service *service, bool for_good, uint64_t deadline_ms)
{
    call(stop, &(struct stopping){service, for_good, deadline_ms});
}

static void stop_earlier(void *arg)
{
    const struct stopping *stopping = arg;
    LIST_EACH (at, &boss.listeners)
        if (listener_of(at)->service == stopping->service && !listener_of(at)->is_latest)
            stop_listener(listener_of(at), true, stopping->deadline_ms);
}

void boss_stop_earlier(struct service *service, uint64_t deadline_ms)
{
    call(stop_earlier, &(struct stopping){service, true, deadline_ms});
}

void boss_stop_accepting(void)
{
    call(stop, &(struct stopping){NULL, true, CLOCK_NEVER});
}

static void close_all(void *unused)
{
    (void)unused;
    LIST_EACH (at, &boss.listeners)
        close_for_good(listener_of(at));
}

void boss_close_all(void)
{
    call(close_all, NULL);
}

static void set_paused(void *paused)
{
    boss.paused = *(bool *)paused;
    wake_listeners(NULL);
}

void boss_set_paused(bool paused)
{
    call(set_paused, &paused);
}

struct loop *boss_loop(void)
{
    return &boss.group.loops[0];
}

/*
 * On a core that it shares with a worker, the boss would interrupt it for every new client. A batch
 * thread waits its turn, and then finds many. It is as prompt as any other while a core is free.
 */
static void set_batch_policy(void *unused)
{
    (void)unused;
    boss.has_batch_policy = sched_getscheduler(0) == SCHED_OTHER &&
                            sched_setscheduler(0, SCHED_BATCH, &(struct sched_param){0}) == 0;
}

void boss_undo_batch_policy(void)
{
    if (boss.has_batch_policy)
        sched_setscheduler(0, SCHED_OTHER, &(struct sched_param){0});
}

int boss_start(void (*on_closed)(uint64_t id))
{
    boss.on_closed = on_closed;
    int result = group_init(&boss.group, "boss", 1);
    if (result == 0)
        result = group_start(&boss.group);
    if (result == 0) {
        async_init(&boss.room, boss_loop(), wake_listeners);
        boss.reactor = &boss_loop()->reactor;
        loop_call(boss_loop(), set_batch_policy, NULL, CLOCK_NEVER);
    }
    return result;
}
