#include <errno.h>
#include <inttypes.h>

#include "channel/settle.h"
#include "control/views.h"
#include "loop/call.h"

enum { PATIENCE_MS = 1000 };

struct listing {
    struct buffer *out;
    bool json;
    struct worker *worker;
    size_t count;
};

static void put_channel(struct channel *channel, void *arg)
{
    if (channel->phase == CHANNEL_ENDED)
        return;
    struct listing *listing = arg;
    struct buffer *out = listing->out;
    const char *service = channel->share->service->name, *upstream = channel_far_name(channel);
    char peer[ENDPOINT_TEXT_SIZE];
    endpoint_format(&channel->peer, peer);
    uint64_t age_ms = clock_span_ms(channel->opened_ms, channel_now_ms(channel));
    uint64_t idle_ms = clock_span_ms(channel_moved_ms(channel), channel_now_ms(channel));

    if (!listing->json) {
        buffer_printf(out, "%-14s %-22s %-22s %8.1fs %8.1fs %10zu  %s\n", service, peer,
                      upstream ? upstream : "-", (double)age_ms / 1000, (double)idle_ms / 1000,
                      settle_unsent_bytes(channel), settle_waiting_for(channel));
        return;
    }
    buffer_printf(out, "%s{\"service\":", listing->count++ > 0 ? "," : "");
    buffer_append_quoted(out, service);
    buffer_printf(out, ",\"peer\":\"%s\",\"upstream\":%s", peer, upstream ? "" : "null");
    if (upstream)
        buffer_append_quoted(out, upstream);
    buffer_printf(out,
                  ",\"worker\":%zu,\"age_ms\":%" PRIu64 ",\"idle_ms\":%" PRIu64
                  ",\"bytes_unsent\":%zu,\"waiting_for\":\"%s\"}",
                  listing->worker->index, age_ms, idle_ms, settle_unsent_bytes(channel),
                  settle_waiting_for(channel));
}

static void put_channels(void *arg)
{
    struct listing *listing = arg;
    worker_visit_channels(listing->worker, put_channel, listing);
}

void view_channels(struct buffer *out, bool json)
{
    if (json)
        buffer_printf(out, "{\"channels\":[");
    else
        buffer_printf(out, "%-14s %-22s %-22s %9s %9s %10s  %s\n", "SERVICE", "PEER", "UPSTREAM",
                      "AGE", "IDLE", "UNSENT", "WAITING FOR");

    struct listing listing = {.out = out, .json = json};
    size_t stuck[WORKERS_MAX], stuck_count = 0;
    for (size_t i = 0; i < workers.group.count; i++) {
        listing.worker = &workers.each[i];
        int result =
            loop_call(listing.worker->loop, put_channels, &listing, clock_now_ms() + PATIENCE_MS);
        out->failed |= result == -ENOMEM;
        if (result == -ETIMEDOUT)
            stuck[stuck_count++] = i;
    }

    if (json) {
        buffer_printf(out, "],\"stuck_workers\":[");
        for (size_t i = 0; i < stuck_count; i++)
            buffer_printf(out, "%s%zu", i > 0 ? "," : "", stuck[i]);
        buffer_printf(out, "]}\n");
    } else {
        for (size_t i = 0; i < stuck_count; i++)
            buffer_printf(out, "worker %zu is stuck in %s; its channels are not shown\n", stuck[i],
                          workers.each[stuck[i]].loop->activity);
    }
}
