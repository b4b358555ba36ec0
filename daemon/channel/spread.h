/*
 * `shutdown.spread`: giving each channel its own moment in a drain, so that clients do not all
 * reconnect at once. The channel's worker only.
 */
#pragma once

#include "channel/channel.h"

/* Brings the channel's three times for the spread forward to what this drain asks. */
void spread_channel(struct channel *channel, const struct drain_params *drain,
                    struct settle_times times);

/* The earliest timeout and the longest spread of the drains that cover the channel. */
struct drain_limits {
    uint64_t deadline_ms, spread_ms;
};
struct drain_limits spread_limits(const struct channel *channel);

/* For a channel that was kept open for others: when to close it, spread over the time now left. */
uint64_t spread_from_now(struct channel *channel);
