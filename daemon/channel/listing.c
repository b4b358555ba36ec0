#include "channel/listing.h"

#include <errno.h>
#include <unistd.h>

#include "base/field.h"
#include "channel/channels.h"
#include "channel/settle.h"
#include "loop/call.h"

/* Part of the hand-over format. */
enum listing_tag {
    TAG_ROW = 1,
    TAG_PID,
    TAG_WORKER,
    TAG_STUCK_IN,
    TAG_SERVICE,
    TAG_PEER,
    TAG_UPSTREAM,
    TAG_WAITING_FOR,
    TAG_AGE_MS,
    TAG_IDLE_MS,
    TAG_UNSENT_BYTES,
    TAG_ID,
};

struct listing {
    struct buffer *rows;
    struct worker *worker;
    pid_t pid;
};

static size_t begin_row(const struct listing *listing)
{
    size_t begun = field_begin(listing->rows, TAG_ROW);
    field_put_number(listing->rows, TAG_PID, (uint64_t)listing->pid);
    field_put_number(listing->rows, TAG_WORKER, listing->worker->index);
    return begun;
}

static void put_stuck_worker(const struct listing *listing)
{
    size_t begun = begin_row(listing);
    field_put_text(listing->rows, TAG_STUCK_IN, listing->worker->loop->activity);
    field_end(listing->rows, begun);
}

static void put_channel(struct channel *channel, void *arg)
{
    const struct listing *listing = arg;
    struct buffer *rows = listing->rows;
    if (channel->phase == CHANNEL_ENDED)
        return;
    const char *upstream = channel_upstream_name(channel);
    char peer[ENDPOINT_TEXT_SIZE], wait[WAIT_TEXT_SIZE];
    uint64_t now_ms = clock_now_ms();
    size_t begun = begin_row(listing);
    field_put_text(rows, TAG_SERVICE, channel_service(channel)->name);
    field_put_text(rows, TAG_PEER, endpoint_format(&channel->peer, peer));
    field_put_text(rows, TAG_UPSTREAM, upstream ? upstream : "");
    field_put_text(rows, TAG_WAITING_FOR, settle_waiting_for(channel, wait));
    field_put_number(rows, TAG_AGE_MS, clock_span_ms(channel->opened_ms, now_ms));
    field_put_number(rows, TAG_IDLE_MS, clock_span_ms(channel_last_io_ms(channel), now_ms));
    field_put_number(rows, TAG_UNSENT_BYTES, settle_unsent_bytes(channel));
    field_put_number(rows, TAG_ID, stream_id(&channel->client));
    field_end(rows, begun);
}

bool listing_next(struct record *rows, struct channel_row *row)
{
    struct record fields;
    if (!field_next(rows, TAG_ROW, &fields))
        return false;
    row->pid = (pid_t)field_get_number(&fields, TAG_PID, INT32_MAX);
    row->worker = field_get_number(&fields, TAG_WORKER, WORKERS_MAX);
    field_get_text(&fields, TAG_STUCK_IN, row->stuck_in, sizeof row->stuck_in);
    field_get_text(&fields, TAG_SERVICE, row->service, sizeof row->service);
    field_get_text(&fields, TAG_PEER, row->peer, sizeof row->peer);
    field_get_text(&fields, TAG_UPSTREAM, row->upstream, sizeof row->upstream);
    field_get_text(&fields, TAG_WAITING_FOR, row->waiting_for, sizeof row->waiting_for);
    row->age_ms = field_get_number(&fields, TAG_AGE_MS, UINT64_MAX);
    row->idle_ms = field_get_number(&fields, TAG_IDLE_MS, UINT64_MAX);
    row->unsent_bytes = field_get_number(&fields, TAG_UNSENT_BYTES, UINT64_MAX);
    row->id = field_get_number(&fields, TAG_ID, UINT64_MAX);
    rows->failed |= fields.failed;
    return !rows->failed;
}

static void put_channels(void *arg)
{
    struct listing *listing = arg;
    channels_visit(listing->worker, put_channel, listing);
}

void listing_collect(struct buffer *rows, uint64_t timeout_ms)
{
    for (size_t i = 0; i < workers.group.count; i++) {
        struct listing listing = {rows, &workers.each[i], getpid()};
        struct loop *loop = listing.worker->loop;
        int result = loop_call(loop, put_channels, &listing, clock_now_ms() + timeout_ms);
        rows->failed |= result == -ENOMEM;
        if (result == -ETIMEDOUT)
            put_stuck_worker(&listing);
    }
}
