/*
 * A channel whose handler is a module: it turns the stream into messages, and changes of the
 * channel's state into the callbacks of lull.h. The channel's worker only, but for `work`.
 */
#pragma once

#include "base/field.h"
#include "channel/channel.h"
#include "channel/throttle.h"

/* Of a saved channel. */
enum module_channel_tag {
    TAG_REPLIES_OWED = 0x1101 | FIELD_MUST_UNDERSTAND,
    TAG_ENDING = 0x1102 | FIELD_MUST_UNDERSTAND,
    TAG_FULL = 0x1103 | FIELD_MUST_UNDERSTAND,
    TAG_MODULE_STATE = 0x1104 | FIELD_MUST_UNDERSTAND,
};

extern const struct channel_ops module_channel_ops;

struct lull_channel {
    struct channel base;
    size_t scanned; /* See framing_next(). */
    uint32_t replies_owed;
    _Atomic uint32_t work;   /* Tasks and offloaded calls on its behalf. */
    enum lull_reason ending; /* Why it will close once nothing is owed; or 0. */
    bool paused, in_task;
    bool full;        /* The module has had LULL_FULL, and waits for on_writable. */
    bool knows_drain; /* on_drain has been called. */
    bool yielded;     /* It has input left, but has given way to the other channels. */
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
