/* What `lullctl status` and `lullctl channels` show. Any thread but a loop's. */
#pragma once

#include "base/buffer.h"

void view_status(struct buffer *out, bool json, const char *state, uint64_t uptime_ms);

/* A worker that does not answer within a second is listed as stuck. */
void view_channels(struct buffer *out, bool json);
