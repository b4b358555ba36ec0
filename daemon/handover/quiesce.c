#include "handover/quiesce.h"

#include <errno.h>

#include "base/socket.h"
#include "channel/channel.h"
#include "loop/schedule.h"

enum {
    TASKS_MS = 1000,  /* For the tasks to finish, and for a worker to answer. */
    WHOLE_MS = 5000,  /* For a service that moves whole to have no obstacle. */
    TIMER_ROUNDS = 3, /* Work may pass from timer to timer; but one may also set itself for ever. */
};

#define STUCK_WORKER "a worker does not answer"

static bool is_included(const struct service *service)
{
    return service->stage == SERVICE_LISTED && service->movable &&
           service->origin->handler->shares_work;
}

/* NOLINTBEGIN(bugprone-macro-parentheses): `at` is a name to declare. */
#define INCLUDED_EACH(at)                                                                          \
    SERVICES_EACH (at)                                                                             \
        if (is_included(at))
/* NOLINTEND(bugprone-macro-parentheses) */

/* Returns false if the hand-over has been called off. */
static bool rest(int cancel_fd, uint64_t since_ms)
{
    uint64_t until_ms = clock_backoff_ms(since_ms, clock_now_ms());
    return socket_wait(-1, 0, cancel_fd, MIN(until_ms, clock_now_ms() + 20)) != -ECANCELED;
}

/* ---- On a worker, while the sending thread waits ---- */

static struct service_worker *part_of(struct service *service, const struct worker *worker)
{
    return &service->workers[worker->index];
}

static bool found_timers;

static void run_timers_early(void *worker)
{
    INCLUDED_EACH (service)
        found_timers |=
            schedule_run_early(((struct worker *)worker)->loop, &part_of(service, worker)->timers);
}

static bool is_draining(const struct channel *channel)
{
    return channel->cut_ms != CLOCK_NEVER || channel_is_draining(channel);
}

/* Without state, a channel that drains can do so here, and opens outbound channels of its own. */
static bool must_move(const struct channel *channel)
{
    return channel->opened &&
           (!is_draining(channel) || service_keeps_state(channel_service(channel)));
}

static const char *why_not_ready(const struct channel *channel)
{
    if (channel->phase == CHANNEL_ENDED)
        return "channels keep closing";
    return is_draining(channel) ? "a channel is being drained"
                                : channel_ops(channel)->why_busy(channel);
}

static const char *why_not_frozen(const struct channel *channel)
{
    bool has_left = channel->move == CHANNEL_FROZEN || channel->reason == LULL_CLOSED_MOVED;
    return has_left ? NULL : "a channel could not be saved";
}

static void inspect(struct worker *worker, const char *(*find)(const struct channel *))
{
    INCLUDED_EACH (service) {
        LIST_EACH (at, &part_of(service, worker)->channels) {
            if (!service->moves_whole || service->obstacle)
                break;
            if (must_move(channel_of_link(at)))
                service->obstacle = find(channel_of_link(at));
        }
    }
}

static void inspect_for_saving(void *worker)
{
    inspect(worker, why_not_ready);
}

static void inspect_after_sweep(void *worker)
{
    inspect(worker, why_not_frozen);
}

/* ---- The sending thread ---- */

/* Returns whether no service has an obstacle. */
static bool look_for_obstacles(void (*inspect_worker)(void *))
{
    bool any_moves_whole = false, is_clear = true;
    INCLUDED_EACH (service)
        any_moves_whole |= service->moves_whole;
    bool answered = !any_moves_whole || workers_call(inspect_worker, clock_now_ms() + TASKS_MS);
    INCLUDED_EACH (service) {
        if (service->moves_whole && !answered)
            service->obstacle = STUCK_WORKER;
        is_clear &= !service->obstacle;
    }
    return is_clear;
}

static void decide_if_whole(struct service *service)
{
    service->moves_whole =
        service_keeps_state(service) || service->outbound > 0 || service->closing_last > 0;
}

static bool is_any_caller_busy(void)
{
    INCLUDED_EACH (service)
        if (service->obstacle && service->outbound > 0)
            return true;
    return false;
}

/*
 * Step 1, for those that move whole: no new requests, while the replies that are owed come in.
 * While one that calls other servers is busy the rest go on, since it may be calling one of them.
 */
static bool pause_requests(bool only_callers)
{
    INCLUDED_EACH (service) {
        service->obstacle = NULL;
        service->tasks &= ~SERVICE_TASKS_FROZEN;
        decide_if_whole(service);
        if (only_callers && service->outbound == 0)
            service->moves_whole = false;
        service_set_pause(service, service->moves_whole ? PAUSE_REQUESTS : PAUSE_NONE);
    }
    return look_for_obstacles(inspect_for_saving);
}

static void await_tasks(int cancel_fd, uint64_t deadline_ms)
{
    uint64_t since_ms = clock_now_ms();
    INCLUDED_EACH (service) {
        bool has_tasks;
        while ((has_tasks = service->tasks > 0) && clock_now_ms() < deadline_ms &&
               rest(cancel_fd, since_ms))
            continue;
        service->left_tasks_behind = has_tasks;
    }
}

/* Step 2: nothing runs but tasks, until there is none. Returns whether every worker answered. */
static bool finish_tasks(int cancel_fd)
{
    uint64_t deadline_ms = clock_now_ms() + TASKS_MS;
    INCLUDED_EACH (service)
        service_set_pause(service, PAUSE_CHANNELS);
    bool answered = workers_catch_up(deadline_ms);
    await_tasks(cancel_fd, deadline_ms);
    /* Timers that hold work for the drain must do it while their channels are still here. */
    found_timers = true;
    for (int round = 0; round < TIMER_ROUNDS && answered && found_timers; round++) {
        uint64_t answer_by_ms = clock_now_ms() + TASKS_MS;
        found_timers = false;
        answered = workers_call(run_timers_early, answer_by_ms) &&
                   (!found_timers || workers_catch_up(answer_by_ms));
        await_tasks(cancel_fd, deadline_ms);
    }
    return answered;
}

/* Step 3: those that move whole take no more tasks, and so cannot change. */
static bool freeze_tasks(bool answered)
{
    INCLUDED_EACH (service) {
        decide_if_whole(service);
        if (!service->moves_whole)
            continue;
        if (!answered)
            service->obstacle = STUCK_WORKER;
        else if (!atomic_compare_exchange_strong(&service->tasks, &(size_t){0},
                                                 SERVICE_TASKS_FROZEN))
            service->obstacle = "its tasks have not finished";
    }
    return look_for_obstacles(inspect_for_saving);
}

static void note_unfinished_work(bool answered)
{
    INCLUDED_EACH (service) {
        if (service->left_tasks_behind && !service->moves_whole)
            log_warning("%s: its tasks have not finished, and will not reach the channels that "
                        "move now",
                        service->name);
        service->left_tasks_behind =
            !service->moves_whole && (service->left_tasks_behind || !answered);
    }
}

bool quiesce_begin(int cancel_fd)
{
    bool is_any_included = false;
    INCLUDED_EACH (service)
        is_any_included = true;
    if (!is_any_included)
        return false;

    uint64_t began_ms = clock_now_ms();
    for (bool is_last_try = false;;
         is_last_try = !rest(cancel_fd, began_ms) || clock_now_ms() >= began_ms + WHOLE_MS) {
        if (!is_last_try && is_any_caller_busy() && !pause_requests(true))
            continue;
        if (!pause_requests(false) && !is_last_try)
            continue;
        bool answered = finish_tasks(cancel_fd);
        if (freeze_tasks(answered) || is_last_try) {
            if (socket_wait(cancel_fd, POLLIN, -1, 0) < 0) /* Otherwise nothing is going to move. */
                note_unfinished_work(answered);
            return answered;
        }
    }
}

void quiesce_check_sweep(void)
{
    INCLUDED_EACH (service)
        if (!service->moves_whole)
            service_set_pause(service, PAUSE_NONE);
    look_for_obstacles(inspect_after_sweep);
}

void quiesce_end(struct service *service, bool moved)
{
    if (!moved)
        service->left_tasks_behind = false;
    if (service->pause == PAUSE_NONE || service->pause == PAUSE_FOR_GOOD)
        return;
    if (moved && service_keeps_state(service))
        service_set_pause(service, PAUSE_FOR_GOOD); /* First, so that no task slips in. */
    service->tasks &= ~SERVICE_TASKS_FROZEN;
    if (service->pause != PAUSE_FOR_GOOD)
        service_set_pause(service, PAUSE_NONE);
    service->moves_whole = false;
    service->obstacle = NULL;
}
