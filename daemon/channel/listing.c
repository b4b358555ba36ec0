#include "channel/listing.h"

#include <errno.h>
#include <unistd.h>

#include "channel/settle.h"
#include "loop/call.h"

struct listing {
    struct buffer *rows;
    struct worker *worker;
    pid_t pid;
};

static void put_place(const struct listing *listing, const char *stuck_in)
{
    record_put_number(listing->rows, (uint64_t)listing->pid);
    record_put_number(listing->rows, listing->worker->index);
    record_put_text(listing->rows, stuck_in);
}

static void put_channel(struct channel *channel, void *arg)
{
    const struct listing *listing = arg;
    struct buffer *rows = listing->rows;
    if (channel->phase == CHANNEL_ENDED)
        return;
    const char *upstream = channel_upstream_name(channel);
    char peer[ENDPOINT_TEXT_SIZE];
    uint64_t now_ms = clock_now_ms();
    put_place(listing, "");
    record_put_text(rows, channel->service_worker->service->name);
    record_put_text(rows, endpoint_format(&channel->peer, peer));
    record_put_text(rows, upstream ? upstream : "");
    record_put_text(rows, settle_waiting_for(channel));
    record_put_number(rows, clock_span_ms(channel->opened_ms, now_ms));
    record_put_number(rows, clock_span_ms(channel_last_io_ms(channel), now_ms));
    record_put_number(rows, settle_unsent_bytes(channel));
}

bool listing_next(struct record *rows, struct channel_row *row)
{
    if (!record_has_more(rows))
        return false;
    *row = (struct channel_row){.pid = (pid_t)record_get_number(rows, INT32_MAX)};
    row->worker = record_get_number(rows, WORKERS_MAX);
    record_get_text(rows, row->stuck_in, sizeof row->stuck_in);
    if (!row->stuck_in[0]) {
        record_get_text(rows, row->service, sizeof row->service);
        record_get_text(rows, row->peer, sizeof row->peer);
        record_get_text(rows, row->upstream, sizeof row->upstream);
        record_get_text(rows, row->waiting_for, sizeof row->waiting_for);
        row->age_ms = record_get_number(rows, UINT64_MAX);
        row->idle_ms = record_get_number(rows, UINT64_MAX);
        row->unsent_bytes = record_get_number(rows, UINT64_MAX);
    }
    return !rows->failed;
}

static void put_channels(void *arg)
{
    struct listing *listing = arg;
    worker_visit_channels(listing->worker, put_channel, listing);
}

void listing_collect(struct buffer *rows, uint64_t timeout_ms)
{
    for (size_t i = 0; i < workers.group.count; i++) {
        struct listing listing = {rows, &workers.each[i], getpid()};
        struct loop *loop = listing.worker->loop;
        int result = loop_call(loop, put_channels, &listing, clock_now_ms() + timeout_ms);
        rows->failed |= result == -ENOMEM;
        if (result == -ETIMEDOUT)
            put_place(&listing, loop->activity);
    }
}
