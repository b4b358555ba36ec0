#include "channel/kill.h"

#include <inttypes.h>

#include "channel/channels.h"
#include "channel/settle.h"
#include "loop/call.h"

struct search {
    struct worker *worker;
    uint64_t id;
    bool found;
};

static void kill_if_wanted(struct channel *channel, void *arg)
{
    struct search *search = arg;
    if (search->found || channel->phase == CHANNEL_ENDED || channel->move == CHANNEL_FROZEN ||
        stream_id(&channel->client) != search->id)
        return;
    search->found = true;
    char peer[ENDPOINT_TEXT_SIZE];
    log_event(LOG_LEVEL_WARNING, "killed service=%s peer=%s id=%" PRIu64,
              channel_service(channel)->name, endpoint_format(&channel->peer, peer), search->id);
    channel_count(channel, COUNTER_KILLED);
    settle_enforce_limit(channel, LULL_CLOSED_ABORTED);
}

static void search_worker(void *arg)
{
    struct search *search = arg;
    channels_visit(search->worker, kill_if_wanted, search);
}

bool kill_channel(uint64_t id, uint64_t timeout_ms)
{
    struct search search = {.id = id};
    for (size_t i = 0; i < workers.group.count && !search.found; i++) {
        search.worker = &workers.each[i];
        loop_call(search.worker->loop, search_worker, &search, clock_now_ms() + timeout_ms);
    }
    return search.found;
}
