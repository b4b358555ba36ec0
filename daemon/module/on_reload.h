/*
 * Calling a service's on_reload on an offload thread, so that one which is stuck, as on a file
 * system that does not answer, holds up no later command. For the running admin op.
 */
#pragma once

#include "service/service.h"

/*
 * Waits until the deadline for the call to return. If it has not, or cannot be made, adds a line to
 * `warnings` and logs it. A call never overlaps the one before it: it follows when that returns.
 * Returns 0, or a negative errno if it cannot be made.
 */
int on_reload_call(struct service *service, uint64_t deadline_ms, struct buffer *warnings);
