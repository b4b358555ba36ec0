#include "handover/export.h"

#include <errno.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>

#include "base/thread.h"

enum { BATCH_BYTES_ENOUGH = 4 * 1024 * 1024 };

/* One worker's part. */
static struct export_worker {
    struct async async;
    struct job seal; /* Queued behind the jobs of the channels, so that they share batches. */
    struct export_batch *packing;
    uint64_t round;
    bool sweeping;
} export_workers[WORKERS_MAX];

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

static void on_result(struct task *task)
{
    struct export_batch *export_batch = CONTAINER_OF(task, struct export_batch, task);
    for (size_t i = 0; i < export_batch->channel_count; i++) {
        struct channel *channel = export_batch->channels[i];
        channel->move = CHANNEL_STAYS;
        loop_resume_tasks(export_batch->worker->loop, &channel->service_worker->tasks);
        if (export_batch->moved)
            channel_abort(channel, LULL_CLOSED_MOVED); /* Not the last copy, so no reset. */
        channel_wake(channel);
    }
    free(export_batch);
}

static void dispatch(struct export_worker *export_worker, bool ends_sweep)
{
    struct export_batch *export_batch = export_worker->packing;
    export_worker->packing = NULL;

    pthread_mutex_lock(&state.lock);
    bool wanted = export_worker->round == state.round;
    state.undecided += export_batch != NULL;
    if (wanted && export_batch && !export_batch->batch.records.failed) {
        list_append(&state.outbox, &export_batch->task.link);
        export_batch = NULL;
    }
    state.sweeps_left -= wanted && ends_sweep;
    pthread_cond_broadcast(&state.changed);
    pthread_mutex_unlock(&state.lock);

    if (export_batch)
        export_decide(export_batch, false);
}

static void on_seal(struct job *job)
{
    struct export_worker *export_worker = CONTAINER_OF(job, struct export_worker, seal);
    dispatch(export_worker, export_worker->sweeping);
    export_worker->sweeping = false;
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
                              .last_io_ms = stream->last_io_ms,
                              .error = stream->error,
                              .input_ended = stream->input_ended,
                              .output_ended = stream->output_ended};
}

/* All but the kind's part. */
static void save_common_part(const struct channel *channel, struct saved_channel *saved)
{
    const struct service *service = channel->service_worker->service;
    snprintf(saved->service, sizeof saved->service, "%s", service->name);
    batch_protocol(service->origin, saved->protocol);
    saved->peer = channel->peer;
    saved->phase = channel->phase;
    saved->reason = channel->reason;
    saved->opened = channel->opened;
    saved->opened_ms = channel->opened_ms;
    saved->handled_bytes = channel->handled_bytes;
    saved->input = bytes_of(&channel->input);
    save_stream(&channel->client, saved);
    if (channel->upstream && stream_is_open(channel->upstream))
        save_stream(channel->upstream, saved);
}

static int save(struct channel *channel, struct buffer *record)
{
    const struct kind *kind = channel->service_worker->service->kind;
    struct saved_channel saved = {0};
    struct buffer handler_state = {0};
    int result = channel->opened ? kind->save(channel, &saved, &handler_state) : 0;
    if (result == 0 && channel->phase == CHANNEL_ENDED) /* Its on_save has ended it. */
        result = -EPIPE;
    if (result == 0) {
        saved.state = bytes_of(&handler_state);
        save_common_part(channel, &saved);
        batch_put_channel(record, &saved);
        result = record->failed || handler_state.failed ? -ENOMEM : 0;
    }
    buffer_free(&handler_state);
    return result;
}

static int pack(struct channel *channel, const struct buffer *record)
{
    struct worker *worker = channel->service_worker->worker;
    struct export_worker *export_worker = &export_workers[worker->index];
    if (!export_worker->packing &&
        !(export_worker->packing = calloc(1, sizeof *export_worker->packing)))
        return -ENOMEM;

    struct batch *batch = &export_worker->packing->batch;
    export_worker->packing->worker = worker;
    export_worker->packing->channels[export_worker->packing->channel_count++] = channel;
    record_put_buffer(&batch->records, record);
    batch->fds[batch->fd_count++] = channel->client.watch.fd;
    if (channel->upstream && stream_is_open(channel->upstream))
        batch->fds[batch->fd_count++] = channel->upstream->watch.fd;
    channel->move = CHANNEL_FROZEN;
    loop_pause_tasks(&channel->service_worker->tasks);

    if (batch->fd_count + 2 > BATCH_FDS_MAX || buffer_size(&batch->records) > BATCH_BYTES_ENOUGH)
        dispatch(export_worker, false);
    else
        job_queue(&worker->loop->reactor, &export_worker->seal);
    return 0;
}

void export_try(struct channel *channel)
{
    struct buffer record = {0};
    int result = channel->interrupted ? -EINTR : save(channel, &record);
    if (result == 0)
        result = pack(channel, &record);
    buffer_free(&record);
    if (result < 0 && result != -EAGAIN) {
        log_warning("%s: a channel cannot be handed over: %s",
                    channel->service_worker->service->name, strerror(-result));
        channel->move = CHANNEL_STAYS;
        channel_wake(channel);
    }
}

static bool may_leave(const struct channel *channel)
{
    return export_workers[channel->service_worker->worker->index].round &&
           channel->service_worker->service->movable && channel->cut_ms == CLOCK_NEVER;
}

void export_include(struct channel *channel)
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

static void on_async(struct async *async)
{
    struct export_worker *export_worker = CONTAINER_OF(async, struct export_worker, async);
    struct worker *worker = &workers.each[export_worker - export_workers];
    pthread_mutex_lock(&state.lock);
    uint64_t round = state.round;
    pthread_mutex_unlock(&state.lock);
    if (round == export_worker->round)
        return;

    dispatch(export_worker, false);
    export_worker->round = round;
    export_worker->sweeping = round != 0;
    worker_visit_channels(worker, mark, NULL);
    job_cancel(&export_worker->seal);
    job_queue(&worker->loop->reactor, &export_worker->seal);
}

/* ---- The late sender ---- */

static void notify_workers(void)
{
    for (size_t i = 0; i < workers.group.count; i++) {
        if (!export_workers[i].async.loop) {
            async_init(&export_workers[i].async, workers.each[i].loop, on_async);
            job_init(&export_workers[i].seal, on_seal);
        }
        async_send(&export_workers[i].async);
    }
}

void export_begin(void)
{
    pthread_mutex_lock(&state.lock);
    state.round = ++state.rounds;
    state.sweeps_left = workers.group.count;
    pthread_mutex_unlock(&state.lock);
    notify_workers();
}

static struct export_batch *take(bool until_swept, uint64_t deadline_ms)
{
    pthread_mutex_lock(&state.lock);
    while (list_is_empty(&state.outbox) && (!until_swept || state.sweeps_left > 0) &&
           thread_wait(&state.changed, &state.lock, deadline_ms))
        continue;
    struct list *link = list_pop(&state.outbox);
    pthread_mutex_unlock(&state.lock);
    return link ? CONTAINER_OF(link, struct export_batch, task.link) : NULL;
}

struct export_batch *export_take_ready(uint64_t deadline_ms)
{
    return take(true, deadline_ms);
}

struct export_batch *export_take_late(void)
{
    return take(false, CLOCK_NEVER);
}

void export_decide(struct export_batch *export_batch, bool moved)
{
    buffer_free(&export_batch->batch.records);
    export_batch->moved = moved;
    export_batch->task.run = on_result;
    if (loop_post(export_batch->worker->loop, &export_batch->task) < 0) {
        /* Their loop has ended, and the report takes whatever is still open for cut. */
        for (size_t i = 0; moved && i < export_batch->channel_count; i++)
            export_batch->channels[i]->service_worker->service->open--;
        free(export_batch);
    }
    pthread_mutex_lock(&state.lock);
    state.undecided--;
    pthread_cond_broadcast(&state.changed);
    pthread_mutex_unlock(&state.lock);
}

bool export_wait(uint64_t deadline_ms)
{
    pthread_mutex_lock(&state.lock);
    while (state.undecided > 0 && thread_wait(&state.changed, &state.lock, deadline_ms))
        continue;
    bool done = state.undecided == 0;
    pthread_mutex_unlock(&state.lock);
    return done;
}

/* A worker hears a verdict in one turn, and frees the channels in the next. */
void export_catch_up(uint64_t deadline_ms)
{
    workers_catch_up(deadline_ms);
    workers_catch_up(deadline_ms);
}

void export_call_off(void)
{
    pthread_mutex_lock(&state.lock);
    state.round = 0;
    state.sweeps_left = 0;
    pthread_mutex_unlock(&state.lock);
    for (struct export_batch *export_batch; (export_batch = export_take_ready(0));)
        export_decide(export_batch, false);
    notify_workers();
}
