/*
 * The proxy: the handler that connects each client to an upstream (upstream.h), and then relays
 * between the two (relay.h). A channel's worker only.
 */
#pragma once

#include "base/field.h"
#include "channel/channel_ops.h"
#include "config/handler.h"

#define PROXY_SIGNATURE "proxy"

/* Of a saved channel. Those of protocol/tracking.h stand beside these. */
enum proxy_channel_tag {
    TAG_UPSTREAM_ADDRESS = 0x1001 | FIELD_MUST_UNDERSTAND,
    TAG_COUNTED_NOT_FOLLOWED = 0x1002,
};

extern const struct handler proxy_handler;

/* Its `default_times`, for a channel that a tracker follows or does not. */
struct settle_times proxy_default_times(const struct channel *channel, bool followed,
                                        const struct drain_params *drain);
