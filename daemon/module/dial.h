/*
 * lull_connect(), and an outbound channel's way to its server: a look-up, and then each address in
 * turn. The look-up and each address may take `handshake_timeout`. The channel's worker only.
 */
#pragma once

#include "module/handles.h"

/* For the job of a channel that is `connecting`. Clears that, or ends the channel, in the end. */
void dial_pump(lull_channel *self);

/* Safe to repeat, and for any channel. */
void dial_free(lull_channel *self);

/* What it is connecting to; "" if it is not. */
const char *dial_address(const lull_channel *self);

/* Makes a restored channel outbound. It connects afresh, unless `address` is "". */
int dial_restore(lull_channel *self, const char *address);
