#include "handover/export.h"

#include <errno.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>

#include "base/thread.h"

enum { PARCEL_BYTES_ENOUGH = 4 * 1024 * 1024 };

/* One worker's part. */
static struct dock {
    struct bell bell;
    struct job seal; /* Queued behind the jobs of the channels, so that they share parcels. */
    struct consignment *packing;
    uint64_t round;
    bool sweeping;
} docks[WORKERS_MAX];

static struct {
    pthread_mutex_t lock;
    pthread_cond_t changed;
    uint64_t rounds, round; /* One round for each attempt; `round` is 0 between them. */
    size_t sweeps_left, undecided;
    struct list outbox;
} state = {.lock = PTHREAD_MUTEX_INITIALIZER,
           .changed = PTHREAD_COND_INITIALIZER,
           .outbox = LIST_INIT(state.outbox)};

/* ---- The workers ---- */

static void on_verdict(struct mail *mail)
{
    struct consignment *consignment = CONTAINER_OF(mail, struct consignment, mail);
    for (size_t i = 0; i < consignment->channel_count; i++) {
        struct channel *channel = consignment->channels[i];
        channel->move = CHANNEL_STAYS;
        loop_resume_tasks(consignment->worker->loop, &channel->share->tasks);
        if (consignment->moved)
            channel_abort(channel, LULL_CLOSED_MOVED); /* Not the last copy, so no reset. */
        channel_wake(channel);
    }
    free(consignment);
}

static void dispatch(struct dock *dock, bool ends_sweep)
{
    struct consignment *consignment = dock->packing;
    dock->packing = NULL;

    pthread_mutex_lock(&state.lock);
    bool wanted = dock->round == state.round;
    state.undecided += consignment != NULL;
    if (wanted && consignment && !consignment->parcel.records.failed) {
        list_append(&state.outbox, &consignment->mail.link);
        consignment = NULL;
    }
    state.sweeps_left -= wanted && ends_sweep;
    pthread_cond_broadcast(&state.changed);
    pthread_mutex_unlock(&state.lock);

    if (consignment)
        departure_decide(consignment, false);
}

static void on_seal(struct job *job)
{
    struct dock *dock = CONTAINER_OF(job, struct dock, seal);
    dispatch(dock, dock->sweeping);
    dock->sweeping = false;
}

static struct bytes bytes_of(const struct buffer *buffer)
{
    return (struct bytes){buffer_data(buffer), buffer_size(buffer)};
}

static void save_stream(const struct stream *stream, struct saved_channel *saved)
{
    saved->streams[saved->stream_count++] =
        (struct saved_stream){.output = bytes_of(&stream->output),
                              .received_bytes = stream->received_bytes,
                              .sent_bytes = stream->sent_bytes,
                              .moved_ms = stream->moved_ms,
                              .error = stream->error,
                              .input_ended = stream->input_ended,
                              .output_ended = stream->output_ended};
}

/* All but the kind's part. */
static void save_common_part(const struct channel *channel, struct saved_channel *saved)
{
    const struct service *service = channel->share->service;
    snprintf(saved->service, sizeof saved->service, "%s", service->name);
    parcel_protocol(service->origin, saved->protocol);
    saved->peer = channel->peer;
    saved->phase = channel->phase;
    saved->reason = channel->reason;
    saved->opened = channel->opened;
    saved->opened_ms = channel->opened_ms;
    saved->handled_bytes = channel->handled_bytes;
    saved->input = bytes_of(&channel->input);
    save_stream(&channel->client, saved);
    if (channel->far && stream_is_open(channel->far))
        save_stream(channel->far, saved);
}

static int save(struct channel *channel, struct buffer *record)
{
    const struct kind *kind = channel->share->service->kind;
    struct saved_channel saved = {0};
    struct buffer kind_state = {0};
    int result = channel->opened ? kind->save(channel, &saved, &kind_state) : 0;
    if (result == 0 && channel->phase == CHANNEL_ENDED) /* Its on_save has ended it. */
        result = -EPIPE;
    if (result == 0) {
        saved.state = bytes_of(&kind_state);
        save_common_part(channel, &saved);
        parcel_put_channel(record, &saved);
        result = record->failed || kind_state.failed ? -ENOMEM : 0;
    }
    buffer_free(&kind_state);
    return result;
}

static int pack(struct channel *channel, const struct buffer *record)
{
    struct worker *worker = channel->share->worker;
    struct dock *dock = &docks[worker->index];
    if (!dock->packing && !(dock->packing = calloc(1, sizeof *dock->packing)))
        return -ENOMEM;

    struct parcel *parcel = &dock->packing->parcel;
    dock->packing->worker = worker;
    dock->packing->channels[dock->packing->channel_count++] = channel;
    record_put_buffer(&parcel->records, record);
    parcel->fds[parcel->fd_count++] = channel->client.watch.fd;
    if (channel->far && stream_is_open(channel->far))
        parcel->fds[parcel->fd_count++] = channel->far->watch.fd;
    channel->move = CHANNEL_FROZEN;
    loop_pause_tasks(&channel->share->tasks);

    if (parcel->fd_count + 2 > PARCEL_FDS_MAX ||
        buffer_size(&parcel->records) > PARCEL_BYTES_ENOUGH)
        dispatch(dock, false);
    else
        job_queue(&worker->loop->reactor, &dock->seal);
    return 0;
}

void departure_try(struct channel *channel)
{
    struct buffer record = {0};
    int result = channel->interrupted ? -EINTR : save(channel, &record);
    if (result == 0)
        result = pack(channel, &record);
    buffer_free(&record);
    if (result < 0 && result != -EAGAIN) {
        log_warning("%s: a channel cannot be handed over: %s", channel->share->service->name,
                    strerror(-result));
        channel->move = CHANNEL_STAYS;
        channel_wake(channel);
    }
}

static bool may_leave(const struct channel *channel)
{
    return docks[channel->share->worker->index].round && channel->share->service->movable &&
           channel->cut_ms == CLOCK_NEVER;
}

void departure_include(struct channel *channel)
{
    if (may_leave(channel))
        channel->move = CHANNEL_LEAVING;
}

/* A channel whose drain has begun finishes it here. */
static void mark(struct channel *channel, void *unused)
{
    (void)unused;
    bool leaves = may_leave(channel) && !channel_is_draining(channel);
    if (channel->move != CHANNEL_FROZEN) {
        channel->move = leaves ? CHANNEL_LEAVING : CHANNEL_STAYS;
        channel_wake(channel);
    }
}

static void on_ring(struct bell *bell)
{
    struct dock *dock = CONTAINER_OF(bell, struct dock, bell);
    struct worker *worker = &workers.each[dock - docks];
    pthread_mutex_lock(&state.lock);
    uint64_t round = state.round;
    pthread_mutex_unlock(&state.lock);
    if (round == dock->round)
        return;

    dispatch(dock, false);
    dock->round = round;
    dock->sweeping = round != 0;
    worker_visit_channels(worker, mark, NULL);
    job_cancel(&dock->seal);
    job_queue(&worker->loop->reactor, &dock->seal);
}

/* ---- The courier ---- */

static void ring_docks(void)
{
    for (size_t i = 0; i < workers.group.count; i++) {
        if (!docks[i].bell.loop) {
            bell_init(&docks[i].bell, workers.each[i].loop, on_ring);
            job_init(&docks[i].seal, on_seal);
        }
        bell_ring(&docks[i].bell);
    }
}

void departure_begin(void)
{
    pthread_mutex_lock(&state.lock);
    state.round = ++state.rounds;
    state.sweeps_left = workers.group.count;
    pthread_mutex_unlock(&state.lock);
    ring_docks();
}

static struct consignment *take(bool until_swept, uint64_t deadline_ms)
{
    pthread_mutex_lock(&state.lock);
    while (list_is_empty(&state.outbox) && (!until_swept || state.sweeps_left > 0) &&
           thread_wait(&state.changed, &state.lock, deadline_ms))
        continue;
    struct list *link = list_pop(&state.outbox);
    pthread_mutex_unlock(&state.lock);
    return link ? CONTAINER_OF(link, struct consignment, mail.link) : NULL;
}

struct consignment *departure_take_ready(uint64_t deadline_ms)
{
    return take(true, deadline_ms);
}

struct consignment *departure_take_late(void)
{
    return take(false, CLOCK_NEVER);
}

void departure_decide(struct consignment *consignment, bool moved)
{
    buffer_free(&consignment->parcel.records);
    consignment->moved = moved;
    consignment->mail.run = on_verdict;
    if (loop_post(consignment->worker->loop, &consignment->mail) < 0) {
        /* Their loop has ended, and the report takes whatever is still open for cut. */
        for (size_t i = 0; moved && i < consignment->channel_count; i++)
            consignment->channels[i]->share->service->open--;
        free(consignment);
    }
    pthread_mutex_lock(&state.lock);
    state.undecided--;
    pthread_cond_broadcast(&state.changed);
    pthread_mutex_unlock(&state.lock);
}

bool departure_wait(uint64_t deadline_ms)
{
    pthread_mutex_lock(&state.lock);
    while (state.undecided > 0 && thread_wait(&state.changed, &state.lock, deadline_ms))
        continue;
    bool done = state.undecided == 0;
    pthread_mutex_unlock(&state.lock);
    return done;
}

/* A worker hears a verdict in one turn, and frees the channels in the next. */
void departure_catch_up(uint64_t deadline_ms)
{
    workers_catch_up(deadline_ms);
    workers_catch_up(deadline_ms);
}

void departure_call_off(void)
{
    pthread_mutex_lock(&state.lock);
    state.round = 0;
    state.sweeps_left = 0;
    pthread_mutex_unlock(&state.lock);
    for (struct consignment *consignment; (consignment = departure_take_ready(0));)
        departure_decide(consignment, false);
    ring_docks();
}
