#include "module/close_order.h"

#include "channel/settle.h"
#include "channel/spread.h"
#include "service/earlier.h"

enum { POLL_MS = 10 }; /* One poll for each loop spares every request a wake-up of the others. */

static bool is_drained(const struct service_worker *service_worker)
{
    return service_worker->drain.start_ms || service_worker->worker->loop->draining;
}

/* Work passes from each of these counts to the next, so they are read in that order. */
static bool is_at_rest(const struct service *service, bool clients_too)
{
    return !earlier_uses(service->name) && service->queued == 0 && service->active == 0 &&
           (!clients_too || module_service_of(service)->clients == 0) && service->tasks == 0;
}

static void poll_again(struct module_loop *loop)
{
    struct reactor *reactor = &loop->service_worker->worker->loop->reactor;
    timer_fire_by(reactor, &loop->close_order_timer, reactor->now_ms + POLL_MS);
}

static void give_turn(lull_channel *self)
{
    self->has_turn_to_close = true;
    self->base.close_from_ms = self->base.outbound ? 0 : spread_from_now(&self->base);
}

static bool are_timers_running(const struct service *service)
{
    for (size_t i = 0; i < workers.group.count; i++)
        if (service->workers[i].timers_need_running || service->workers[i].timers.early > 0)
            return true;
    return false;
}

/* Timers that hold work for the drain may have some for these channels, on any loop. */
static bool has_flushed_timers(struct module_loop *loop)
{
    struct service *service = loop->service_worker->service;
    if (!loop->has_run_timers) {
        loop->has_run_timers = true;
        for (size_t i = 0; i < workers.group.count; i++)
            service->workers[i].timers_need_running = true;
        service_notify_workers(service);
    }
    return !are_timers_running(service) && is_at_rest(service, false);
}

static void on_poll(struct job *job)
{
    struct module_loop *loop = CONTAINER_OF(job, struct module_loop, close_order_job);
    struct service_worker *service_worker = loop->service_worker;
    if (is_drained(service_worker) &&
        !(is_at_rest(service_worker->service, false) && has_flushed_timers(loop))) {
        poll_again(loop);
        return;
    }
    bool outbound_too = !is_drained(service_worker) || is_at_rest(service_worker->service, true);
    loop->has_run_timers = false;
    LIST_EACH (at, &service_worker->channels) {
        lull_channel *self = module_channel_of(channel_of_link(at));
        if (!self->waits_for_others || self->has_turn_to_close)
            continue;
        if (self->base.outbound && !outbound_too) {
            loop->has_run_timers = true;
            poll_again(loop);
        } else {
            give_turn(self);
            channel_wake(&self->base);
        }
    }
}

void close_order_init(struct module_loop *loop)
{
    job_init(&loop->close_order_job, on_poll);
    loop->close_order_timer.job = &loop->close_order_job;
}

bool close_order_allows(lull_channel *self)
{
    struct channel *channel = &self->base;
    if (!self->closes_last && !channel->outbound)
        return true;
    self->waits_for_others = true;
    if (self->has_turn_to_close)
        return channel_has_reached(channel, channel->close_from_ms);
    poll_again(module_loop_of(channel->service_worker));
    return false;
}

bool close_order_is_out_of_patience(lull_channel *self)
{
    struct channel *channel = &self->base;
    if (channel_service(channel)->closing_last == 0)
        return false;
    uint64_t deadline_ms = spread_limits(channel).deadline_ms;
    return channel_has_reached(channel,
                               deadline_ms - clock_span_ms(channel->last_call_ms, deadline_ms) / 4);
}

void close_order_check_resumed(lull_channel *self)
{
    struct channel *channel = &self->base;
    if (channel_is_draining(channel) && !self->knows_closing &&
        !is_drained(channel->service_worker)) {
        self->waits_for_others = self->has_turn_to_close = false;
        settle_restart(channel);
    }
}

bool close_order_has_reached_outbound(const struct service_worker *service_worker)
{
    return is_drained(service_worker) && is_at_rest(service_worker->service, true);
}
