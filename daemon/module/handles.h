/*
 * What stands behind lull.h's handles. A lull_service and a lull_loop are lulld's own objects under
 * an opaque name, and keep what only modules need as their `state`.
 */
#pragma once

#include "channel/channel.h"
#include "channel/throttle.h"
#include "module/module.h"

/* The channel's worker only, but for `work`. */
struct lull_channel {
    struct channel base;
    struct lull_scan scan; /* Of the message that is arriving. */
    struct dial *dial;     /* While it is connecting; see dial.h. */
    uint64_t timer_ms;     /* When on_timer is due; or 0. */
    uint32_t replies_owed, high_water_bytes;
    _Atomic uint32_t work;       /* Tasks and offloaded calls on its behalf. */
    enum lull_reason ending : 8; /* Why it will close once nothing is owed; or 0. */
    bool paused : 1, in_task : 1;
    bool full : 1;       /* The module has had LULL_FULL, and waits for on_writable. */
    bool needs_room : 1; /* It has had -EAGAIN from `crowded`, and waits for on_room. */
    bool yielded : 1;    /* It has input left, but has given way to the other channels. */
    bool knows_drain : 1, knows_closing : 1; /* on_drain and on_closing have been called. */
    bool settled : 1;                        /* A drain has found it settled and silent. */
    bool closes_last : 1, waits_for_others : 1, has_turn_to_close : 1; /* See close_order.h. */
    struct loop *crowded; /* It has posted there, and is not read until there is room. */
    struct throttle_turn turn;
    struct buffer *saving; /* During on_save. */
    max_align_t state[];
};

/* Its worker only. */
struct module_loop {
    struct service_worker *service_worker;
    struct job close_order_job;
    struct timer close_order_timer;
    bool has_run_timers;     /* For the channels that now wait for their turn to close. */
    struct watches *watches; /* NULL until the first; see watches.c. */
    max_align_t state[];
};

/* A declared setting's value in force. */
struct live_value {
    const char *_Atomic text;
    _Atomic int64_t number;
};

struct module_service {
    _Atomic size_t clients; /* Those that the module has seen, until their on_close begins. */
    struct live_value *values;
    struct kept_text
        *texts; /* Each text that a reload has brought, since the module may hold it. */
    struct module_counter **counters;
    struct buffer *saving; /* During on_save_service. */
    max_align_t state[];
};

static inline struct service *service_of(lull_service *service)
{
    return (struct service *)service;
}

static inline struct service_worker *service_worker_of(lull_loop *loop)
{
    return (struct service_worker *)loop;
}

static inline struct module_service *module_service_of(const struct service *service)
{
    return service->state;
}

static inline struct module_loop *module_loop_of(const struct service_worker *service_worker)
{
    return service_worker->state;
}

static inline lull_channel *module_channel_of(const struct channel *channel)
{
    return CONTAINER_OF(channel, lull_channel, base);
}

static inline lull_channel *module_channel_of_ref(lull_ref *ref)
{
    return (lull_channel *)ref;
}

static inline const struct lull_module *module_of(const struct channel *channel)
{
    return module_api(channel_config(channel));
}

static inline bool service_worker_is_current(const struct service_worker *service_worker)
{
    return loop_current() == service_worker->worker->loop;
}

/* Whether its output is past the high-water mark. Until it has connected, there is a lowest. */
static inline bool module_channel_is_backed_up(const lull_channel *self)
{
    enum { CONNECTING_BYTES = 64 * 1024 };
    const struct stream *stream = &self->base.client;
    return stream_is_backed_up(stream) && buffer_size(&stream->output) > self->high_water_bytes &&
           (!self->base.connecting || buffer_size(&stream->output) > CONNECTING_BYTES);
}

static inline void module_channel_set_closes_last(lull_channel *self, bool last)
{
    channel_service(&self->base)->closing_last += (size_t)last - self->closes_last; /* May wrap. */
    self->closes_last = last;
}

/* Whether the module has yet to finish something for it. */
static inline bool module_channel_is_busy(const lull_channel *self)
{
    return self->replies_owed || self->work || self->needs_room;
}
