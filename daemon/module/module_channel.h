/*
 * The kind of channel that a module serves: it turns the stream into messages and the channel's
 * facts into the callbacks of lull.h. The channel's worker only, but for `work`.
 */
#pragma once

#include "channel/channel.h"

extern const struct kind module_channel_ops;

struct lull_channel {
    struct channel base;
    size_t scanned; /* See framing_next(). */
    uint32_t replies_owed;
    _Atomic uint32_t work;   /* Tasks and offloaded jobs on its behalf. */
    enum lull_reason ending; /* Why it will close once nothing is owed; or 0. */
    bool paused, full, knows_drain, in_task;
    bool yielded; /* Its turn ran out with input in hand. */
    struct throttle_turn turn;
    struct buffer *saving; /* During on_save. */
    max_align_t state[];
};

/* For a thread that called exit(): keeps the input behind the message that it was in, if any. */
void module_channel_abandon_current(void);

/* lull.h's other handles are lulld's own objects under an opaque name. */

static inline struct service *service_of(lull_service *service)
{
    return (struct service *)service;
}

static inline struct service_worker *service_worker_of(lull_loop *loop)
{
    return (struct service_worker *)loop;
}

static inline lull_channel *module_channel_of_ref(lull_ref *ref)
{
    return (lull_channel *)ref;
}

static inline bool service_worker_is_current(const struct service_worker *service_worker)
{
    return loop_current() == service_worker->worker->loop;
}
