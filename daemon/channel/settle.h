/*
 * When a channel ends: steps 3, 4, 5 and 7 of the drain, and the timeouts that apply outside one.
 * The channel's worker only.
 */
#pragma once

#include "channel/channel.h"

/* Puts the channel under a drain. Under several, the earliest times hold. */
void settle_drain(struct channel *channel, const struct drain_params *drain);

/* The same for a service or an upstream, where no group's timeout will do the cutting. */
void settle_drain_and_cut(struct channel *channel, const struct drain_params *drain);

/* For the channel's job: before the kind has moved bytes, and after. */
void settle_check_last_call(struct channel *channel);
void settle_check(struct channel *channel);

void settle_cut(struct channel *channel);

/* Whether a drain has begun that covers it, even if the channel has yet to hear of that. */
bool settle_is_under_drain(const struct channel *channel);

/* Resets a channel that is past a limit. In a drain that is a cut, since it must be reported. */
void settle_enforce_limit(struct channel *channel, enum lull_reason reason);

/* Runs the channel's job again soon, for what the kernel gives no event for. */
void settle_poll(struct channel *channel);

/* For reports. Each asks the kernel. */
const char *settle_waiting_for(const struct channel *channel);
size_t settle_unsent_bytes(const struct channel *channel);
