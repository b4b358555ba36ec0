/*
 * A channel: one client's connection, and for the proxy the upstream's too. Its worker's thread
 * only, but for its reference count.
 *
 * Events only update the channel's state and queue its job. That job (serve.c) works out from the
 * state what to do, and is the one place that reads or destroys a channel. So closing and ending
 * never call back, and are safe to repeat.
 */
#pragma once

#include "base/clock.h"
#include "base/log.h"
#include "channel/channel_ops.h"
#include "service/service.h"

/* The numbers are part of the hand-over format. */
enum channel_phase {
    CHANNEL_NEW,       /* The handler has not seen it; see opening.h. */
    CHANNEL_OPEN,      /* The handler serves it. */
    CHANNEL_CLOSING,   /* Delivering the output, to end with a FIN. */
    CHANNEL_RESETTING, /* Delivering the output, to end with a reset. */
    CHANNEL_ENDED,
};

enum channel_move {
    CHANNEL_STAYS,
    CHANNEL_LEAVING,  /* To be handed over once its work in progress ends. */
    CHANNEL_FROZEN,   /* Saved; nothing may change until it has moved or is thawed. */
    CHANNEL_ARRIVING, /* Restored; its sockets are still the previous process's. */
};

/* Why max_buffered does not reset a channel; see budget.c. */
enum spared {
    SPARED_NOT,
    SPARED_WAITING, /* It is lulld that keeps it waiting. */
    SPARED_SMALL,   /* It holds at most 8 KiB. */
    SPARED_COUNT,
};

#define CHANNEL_NO_SILENCE UINT32_MAX

struct channel {
    struct job job;
    struct timer timer;
    struct service_worker *service_worker;
    struct stream client;
    struct stream *upstream; /* The upstream's side, or NULL. */
    struct opening *opening; /* While a TLS handshake, or what leads up to one, is under way. */
    struct buffer input;     /* Read from the client and not yet handled. */
    uint64_t handled_bytes;  /* Given to the handler. At the end, other input counts as refused. */

    enum channel_phase phase : 8;
    enum channel_move move : 8;
    enum lull_reason reason : 8; /* From CHANNEL_CLOSING on. */
    enum spared spared : 8;
    bool opened : 1;      /* The handler has seen it, and is owed an on_end(). */
    bool orderly : 1;     /* It ended without a reset. */
    bool interrupted : 1; /* A callback for it called exit(), and will never return. */
    bool last_called : 1; /* Step 4 of the drain has come. */
    bool refusing : 1;    /* The client's input is thrown away from now on. */
    bool fell_silent : 1; /* A drain closed it for its silence. */
    bool guessed : 1;     /* A drain ended it, and cannot know that its work was done. */
    bool found_no_upstream : 1;
    bool awaited : 1;   /* A drain waits for its work to end, but is not going to close it. */
    bool throttled : 1; /* It is lulld that keeps the client waiting, so the channel is not idle. */
    bool outbound : 1;  /* Its module opened it, so `client` leads to a server. */
    bool connecting : 1; /* That has not answered yet. */
    bool inactive : 1;   /* It has been taken off its service's `active`. */

    uint16_t spread_place; /* How far into the spread it comes, of 65,536; 0 until it is drawn. */
    _Atomic uint32_t references;
    union endpoint peer;
    uint64_t opened_ms, closing_ms;
    uint64_t counted_received_bytes, counted_sent_bytes; /* Already added to the counters. */
    struct list in_service_worker;

    /* For settle.c. Each time is CHANNEL_NO_SILENCE or CLOCK_NEVER until a drain sets it. */
    uint32_t silence_ms;       /* A drain closes it after this long with no traffic. */
    uint32_t guess_silence_ms; /* The same, but only after last call, and reported as a guess. */
    uint64_t goodbye_ms;       /* When the handler may tell the client of the drain. */
    uint64_t close_from_ms;    /* When it may be closed for silence. */
    uint64_t own_last_call_ms; /* The drain's, or sooner. These three are for `spread`. */
    uint64_t last_call_ms;
    uint64_t cut_ms;          /* Not set by a stop, where the loop cuts all its channels at once. */
    uint64_t last_call_bytes; /* How many had arrived at last call. */
    uint32_t undelivered_bytes; /* When the kernel was last asked. */
    uint32_t poll_ms;           /* The present back-off of settle_poll(). */

    /* See budget.h. */
    struct heap_node in_holders;
    size_t buffered_bytes;
};

/* Delivers the output, then ends the stream: with a reset if `reason` is a failure or a refusal. */
void channel_close(struct channel *channel, enum lull_reason reason);

/* Ends the channel now. It keeps an earlier reason, unless the new one is CUT or MOVED. */
void channel_end(struct channel *channel, enum lull_reason reason, bool orderly);

/* Warns, and resets the channel: bytes that could not be kept would leave a gap in its stream. */
void channel_cut_for_lack_of_memory(struct channel *channel);

/* Any thread. */
void channel_retain(struct channel *channel);
void channel_release(struct channel *channel);

/* Logs why the channel is being closed. */
#define channel_warn(channel, format, ...)                                                         \
    log_warning("%s: closing %s: " format, channel_service(channel)->name,                         \
                endpoint_format(&(channel)->peer, (char[ENDPOINT_TEXT_SIZE]){0}), ##__VA_ARGS__)

static inline struct service *channel_service(const struct channel *channel)
{
    return channel->service_worker->service;
}

static inline const struct service_config *channel_config(const struct channel *channel)
{
    return channel->service_worker->config;
}

static inline const struct channel_ops *channel_ops(const struct channel *channel)
{
    return channel_service(channel)->channel_ops;
}

static inline struct worker *channel_worker(const struct channel *channel)
{
    return channel->service_worker->worker;
}

static inline struct reactor *channel_reactor(const struct channel *channel)
{
    return channel->client.reactor;
}

static inline void channel_count(struct channel *channel, enum counter counter)
{
    counters_add(&channel->service_worker->counters, counter, 1);
}

/* It will make no more requests. Safe to repeat. */
static inline void channel_set_inactive(struct channel *channel)
{
    if (!channel->inactive)
        channel_service(channel)->active--;
    channel->inactive = true;
}

static inline void channel_abort(struct channel *channel, enum lull_reason reason)
{
    channel_end(channel, reason, false);
}

static inline void channel_wake(struct channel *channel)
{
    if (channel->phase != CHANNEL_ENDED)
        job_queue(channel_reactor(channel), &channel->job);
}

static inline uint64_t channel_now_ms(const struct channel *channel)
{
    return channel_reactor(channel)->now_ms;
}

/* Makes sure that the channel's job runs by that moment. */
static inline void channel_wake_by(struct channel *channel, uint64_t moment_ms)
{
    timer_fire_by(channel_reactor(channel), &channel->timer, moment_ms);
}

/*
 * Whether that moment has come, and the sockets have been polled since. If not, the channel's job
 * will run when both are so. Every timeout asks this, so that none acts on stale events.
 */
static inline bool channel_has_reached(struct channel *channel, uint64_t moment_ms)
{
    if (channel_reactor(channel)->polled_ms >= moment_ms)
        return true;
    channel_wake_by(channel, moment_ms);
    return false;
}

/* For its job, when a wait has ended early: cancels the wake-up that was set for its deadline. */
static inline void channel_forget_deadline(struct channel *channel)
{
    timer_cancel(channel_reactor(channel), &channel->timer);
    if (!channel->last_called)
        channel_wake_by(channel, channel->own_last_call_ms);
}

static inline uint64_t channel_last_io_ms(const struct channel *channel)
{
    return MAX(channel->client.last_io_ms, channel->upstream ? channel->upstream->last_io_ms : 0);
}

static inline bool channel_is_draining(const struct channel *channel)
{
    return channel->last_call_ms != CLOCK_NEVER && channel->move == CHANNEL_STAYS;
}

static inline bool channel_has_refused(const struct channel *channel)
{
    return channel->client.received_bytes > channel->handled_bytes + buffer_size(&channel->input);
}

static inline void channel_discard(struct channel *channel, struct stream *stream)
{
    stream_discard(stream, channel_worker(channel)->scratch.buffer, WORKER_READ_BYTES);
}

static inline const char *channel_upstream_name(const struct channel *channel)
{
    const struct channel_ops *ops = channel_ops(channel);
    return ops->upstream_name ? ops->upstream_name(channel) : NULL;
}

static inline struct channel *channel_of_link(struct list *in_service_worker)
{
    return CONTAINER_OF(in_service_worker, struct channel, in_service_worker);
}
