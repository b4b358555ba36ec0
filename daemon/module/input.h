/* Reading a module's channel, and giving the module its messages. The channel's worker only. */
#pragma once

#include "module/handles.h"

/* Delivers the messages that were kept, and then those of one read. */
void input_take(lull_channel *self);

/* Acts on the end of the stream, or an error, once what came before it has been delivered. */
void input_check_end(lull_channel *self);

/* Whether a drain is to store the message that has begun to arrive, rather than wait for more. */
bool input_may_end_early(const lull_channel *self);

/* Whether input_take() has more to do now. */
bool input_is_ready(lull_channel *self);

/* Whether input is waiting only because lulld or the module holds it back. */
bool input_is_held_back(const lull_channel *self);

bool input_is_framed(const struct channel *channel);

/* What is left of a truncated syslog message: all of `scan` that cannot be worked out again. */
size_t input_bytes_to_skip(const lull_channel *self);

/* For a thread that called exit(): keeps the input behind the message that it was in, if any. */
void input_abandon_current(void);
