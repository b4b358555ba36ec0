/*
 * `shutdown.spread`: giving each channel its own moment in a drain, so that clients do not all
 * reconnect at once. The channel's worker only.
 */
#pragma once

#include "channel/channel.h"

/* Brings the channel's three times for the spread forward to what this drain asks. */
void spread_channel(struct channel *channel, const struct drain_params *drain,
                    struct settle_times times);

/* For a channel that was kept open for others: when to close it, spread over the time now left. */
uint64_t spread_from_now(struct channel *channel);
