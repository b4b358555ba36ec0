/*
 * When a channel ends: steps 3, 4, 5 and 7 of the drain (lifecycle/drain.c), and the timeouts that
 * apply outside one. A channel is *settled* when its peer has all the output, no message is half
 * received, and no work or reply is outstanding. The channel's worker only.
 */
#pragma once

#include "channel/channel.h"

/* Puts the channel under each drain that covers it: its service's, and the process's. */
void settle_apply_drains(struct channel *channel);

/* The same, after forgetting the times that it had: at first, and if its `default_times` change. */
void settle_restart(struct channel *channel);
/* Puts it under one more, such as its upstream's, and cuts it at that drain's timeout. */
void settle_drain_and_cut(struct channel *channel, const struct drain_params *drain);

/* The default `silence` and `last_call` of a module, as `default_times` in channel_ops.h. */
struct settle_times settle_usual_times(const struct channel *channel,
                                       const struct drain_params *drain);
/* Whether the setting is set, and is no longer than this drain's timeout. */
bool settle_setting_applies(int64_t setting_ms, const struct drain_params *drain);

/* Whether a drain has begun, and it is this channel's turn to be told. If not, its job runs then.
 */
bool settle_is_time_for_goodbye(struct channel *channel);
/* Counts the channel as closed on a guess. The first in each service and drain logs `warning`. */
void settle_note_guess(struct channel *channel, const char *warning);

/* For the channel's job, before the handler moves bytes: step 4. */
void settle_check_last_call(struct channel *channel);
/* For the job, after that: the other steps, and the timeouts. */
void settle_check(struct channel *channel);

/* Resets the channel, logs it and counts it; unless it is closing and the peer has everything. */
void settle_cut(struct channel *channel);

/* Whether a drain has begun that covers it, even if its worker has not applied that yet. */
bool settle_is_under_drain(const struct channel *channel);

/* Resets a channel that is past a limit. In a drain that is a cut, since it must be reported. */
void settle_enforce_limit(struct channel *channel, enum lull_reason reason);

/* Runs the channel's job again soon, backing off: for changes that bring no event. */
void settle_poll(struct channel *channel);

/* For reports. Each asks the kernel. */
const char *settle_waiting_for(const struct channel *channel, char text[WAIT_TEXT_SIZE]);
size_t settle_unsent_bytes(const struct channel *channel);
