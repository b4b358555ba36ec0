/* What `lullctl status` and `lullctl channels` show. Pure functions. */
#pragma once

#include "service/snapshot.h"

struct view_process {
    const char *state;
    uint64_t uptime_ms;
    size_t workers;
};

void view_status(struct buffer *out, bool json, const struct view_process *process,
                 const struct snapshot *snapshot);

/* `rows` are those of channel/listing.h. */
void view_channels(struct buffer *out, bool json, const char *service, const struct buffer *rows,
                   const struct snapshot *snapshot);

/* The earlier processes, for both: a member of the JSON object, or a line for each. */
void view_earlier_processes(struct buffer *out, bool json, const struct snapshot *snapshot);
