/* A channel whose handler is the proxy, for the files of proxy/ that serve it. Its worker only. */
#pragma once

#include "proxy/choose.h"
#include "proxy/hold.h"
#include "proxy/relay.h"
#include "proxy/settings.h"

/* How the client stands to an upstream. The numbers are part of the hand-over format. */
enum link {
    LINK_ATTACHED,
    LINK_HELD,     /* It needs one, and none is to be had. */
    LINK_DETACHED, /* It has left one that was drained, and needs none until its next request. */
    LINK_CONNECTING,
    LINK_REPLAYING, /* It was detached, and its session is being sent to the next. */
};

/* What a client needs only while it looks for an upstream. */
struct seeking {
    uint64_t since_ms;
    struct search search;
    struct hold hold;
};

struct proxy_channel {
    struct channel base;
    struct lease lease;          /* The upstream that it uses or is trying; or empty. */
    struct outbound *outbound;   /* May be NULL. Its stream is `base.upstream`. */
    struct seeking *seeking;     /* Or NULL. */
    union endpoint *destination; /* What the client's PROXY header gave; or NULL. */
    struct relay relay;
    enum link link : 8;
    bool started; /* `relay.tracking` has been started or restored. */
    bool was_detached;
    bool lacks_keepalive; /* On the upstream's socket; see attach_check_keepalive(). */
    bool counted_not_followed;
};

static inline struct proxy_channel *proxy_channel_of(const struct channel *channel)
{
    return CONTAINER_OF(channel, struct proxy_channel, base);
}

static inline const struct proxy_settings *proxy_channel_settings(const struct channel *channel)
{
    return proxy_settings_of(channel_config(channel));
}
