#include "control/channel_commands.h"

#include <inttypes.h>
#include <stdlib.h>
#include <unistd.h>

#include "channel/kill.h"
#include "channel/listing.h"
#include "channel/overview.h"
#include "control/views.h"
#include "handover/predecessor.h"

enum {
    TIMEOUT_MS = 1000, /* For a worker, for the previous process, and for a channel to move. */
    RETRY_US = 20000,
};

/* The previous process is asked first, so that a channel on its way from there is not missed. */
static void collect(struct buffer *rows, struct snapshot *snapshot)
{
    predecessor_ask(rows, TIMEOUT_MS);
    listing_collect(rows, TIMEOUT_MS);
    overview_take(snapshot);
}

int channel_commands_show(const struct request *request, struct reply *reply)
{
    struct buffer rows = {0};
    struct snapshot snapshot = {0};
    collect(&rows, &snapshot);
    bool is_known =
        !request->service || snapshot.failed || snapshot_find_service(&snapshot, request->service);
    if (is_known)
        view_channels(&reply->out, request->json, request->service, &rows, &snapshot);
    else
        buffer_printf(&reply->err, "there is no service %s\n", request->service);
    snapshot_free(&snapshot);
    buffer_free(&rows);
    return is_known ? EXIT_SUCCESS : EXIT_FAILURE;
}

enum presence { ABSENT, PRESENT, UNKNOWN };

static enum presence look_for(uint64_t id)
{
    struct buffer rows = {0};
    struct snapshot snapshot = {0};
    collect(&rows, &snapshot);
    bool is_complete = !rows.failed && !snapshot.failed && snapshot_is_complete(&snapshot);
    enum presence presence = is_complete ? ABSENT : UNKNOWN;
    struct channel_row row;
    for (struct record rest = record_of(&rows); presence != PRESENT && listing_next(&rest, &row);)
        presence = row.id == id ? PRESENT : row.stuck_in[0] ? UNKNOWN : presence;
    snapshot_free(&snapshot);
    buffer_free(&rows);
    return presence;
}

/* It goes by what is listed afterwards, since the channel may be between two processes. */
int channel_commands_kill(const struct request *request, struct reply *reply)
{
    uint64_t id = (uint64_t)request->channel_id;
    enum presence presence = look_for(id);
    if (presence != PRESENT) {
        buffer_printf(&reply->err, "there is no channel %" PRIu64 "%s\n", id,
                      presence == UNKNOWN ? " among those of the workers that answer" : "");
        return EXIT_FAILURE;
    }
    for (uint64_t deadline_ms = clock_now_ms() + TIMEOUT_MS;; usleep(RETRY_US)) {
        if (kill_channel(id, TIMEOUT_MS))
            return EXIT_SUCCESS;
        predecessor_kill_channel(id);
        if (look_for(id) == ABSENT)
            return EXIT_SUCCESS;
        if (clock_now_ms() >= deadline_ms)
            break;
    }
    buffer_printf(&reply->err, "channel %" PRIu64 " is being handed over, or is stuck; try again\n",
                  id);
    return EXIT_FAILURE;
}
