#include "handover/export.h"

#include <errno.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>

#include "base/thread.h"
#include "channel/channels.h"
#include "channel/serve.h"

enum { BATCH_BYTES_ENOUGH = 4 * 1024 * 1024 };

/* One channel, ready to join a batch. */
struct packed {
    struct buffer fields;
    int fds[2];
    size_t fd_count;
};

/* One worker's part. A sweep is its first pass over its channels in a hand-over. */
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
    unsigned known_tags[KNOWN_TAGS_MAX];
    size_t known_tag_count;
} state = {.lock = PTHREAD_MUTEX_INITIALIZER,
           .changed = PTHREAD_COND_INITIALIZER,
           .outbox = LIST_INIT(state.outbox)};

/* ---- The workers ---- */

static void on_result(struct task *task)
{
    struct export_batch *frozen = CONTAINER_OF(task, struct export_batch, task);
    for (size_t i = 0; i < frozen->channel_count; i++) {
        struct channel *channel = frozen->channels[i];
        channel->move = CHANNEL_STAYS;
        loop_resume_tasks(frozen->worker->loop, &channel->service_worker->tasks);
        loop_resume_tasks(frozen->worker->loop, &channel->service_worker->timers);
        channel->service_worker->has_moved_channels |= frozen->moved;
        if (frozen->moved)
            channel_abort(channel, LULL_CLOSED_MOVED); /* Not the last copy, so no reset. */
        channel_wake(channel);
    }
    free(frozen);
}

static void dispatch(struct export_worker *self, bool ends_sweep)
{
    struct export_batch *frozen = self->packing;
    self->packing = NULL;

    pthread_mutex_lock(&state.lock);
    bool wanted = self->round == state.round;
    state.undecided += frozen != NULL;
    if (wanted && frozen && !frozen->batch.records.failed) {
        list_append(&state.outbox, &frozen->task.link);
        frozen = NULL;
    }
    state.sweeps_left -= wanted && ends_sweep;
    pthread_cond_broadcast(&state.changed);
    pthread_mutex_unlock(&state.lock);

    if (frozen)
        export_decide(frozen, false);
}

static void on_seal(struct job *job)
{
    struct export_worker *self = CONTAINER_OF(job, struct export_worker, seal);
    dispatch(self, self->sweeping);
    self->sweeping = false;
}

/* Sets `fd`, and leaves `saved` pointing into the stream and into `transport`. */
static void save_stream(const struct stream *stream, struct buffer *transport,
                        struct saved_stream *saved, int *fd)
{
    *fd = stream_save_transport(stream, transport);
    *saved = (struct saved_stream){.output = buffer_bytes(&stream->output),
                                   .received_bytes = stream->received_bytes,
                                   .sent_bytes = stream->sent_bytes,
                                   .last_io_ms = stream->last_io_ms,
                                   .error = stream->error,
                                   .input_ended = stream->input_ended,
                                   .output_ended = stream->output_ended,
                                   .transport = buffer_bytes(transport)};
}

static void put_channel(const struct channel *channel, struct bytes handler, struct packed *packed)
{
    const struct service *service = channel_service(channel);
    struct saved_channel saved = {.peer = channel->peer,
                                  .phase = channel->phase,
                                  .reason = channel->reason,
                                  .opened = channel->opened,
                                  .opened_ms = channel->opened_ms,
                                  .handled_bytes = channel->handled_bytes,
                                  .input = buffer_bytes(&channel->input),
                                  .stream_count = 1,
                                  .handler = handler};
    if (service->outbound > 0) /* A module uses those from the channels of their own loop. */
        saved.loop = channel_worker(channel)->index + 1;
    snprintf(saved.service, sizeof saved.service, "%s", service->name);
    service->ops->signature(service->origin, saved.signature);

    struct buffer transports[2] = {0};
    save_stream(&channel->client, &transports[0], &saved.streams[0], &packed->fds[0]);
    if (channel->upstream && stream_is_open(channel->upstream)) {
        save_stream(channel->upstream, &transports[1], &saved.streams[1], &packed->fds[1]);
        saved.stream_count = 2;
    }
    packed->fd_count = saved.stream_count;
    batch_put_channel(&packed->fields, &saved);
    for (size_t i = 0; i < COUNT_OF(transports); i++) {
        packed->fields.failed |= transports[i].failed;
        buffer_free(&transports[i]);
    }
}

static bool is_understood(const struct buffer *fields)
{
    pthread_mutex_lock(&state.lock);
    int result = fields_check(buffer_bytes(fields), state.known_tags, state.known_tag_count);
    pthread_mutex_unlock(&state.lock);
    return result == 0;
}

static int save(struct channel *channel, struct packed *packed)
{
    struct buffer handler = {.secret = true};
    int result = channel->opened ? channel_ops(channel)->save(channel, &handler) : 0;
    if (result == 0 && channel->phase == CHANNEL_ENDED) /* Its on_save has ended it. */
        result = -EPIPE;
    if (result == 0)
        put_channel(channel, buffer_bytes(&handler), packed);
    if (result == 0 && (packed->fields.failed || handler.failed))
        result = -ENOMEM;
    buffer_free(&handler);
    return result;
}

/* Adds the channel to this worker's batch, and freezes it. */
static int freeze(struct channel *channel, const struct packed *packed)
{
    struct worker *worker = channel_worker(channel);
    struct export_worker *self = &export_workers[worker->index];
    if (!self->packing && !(self->packing = calloc(1, sizeof *self->packing)))
        return -ENOMEM;
    struct batch *batch = &self->packing->batch;
    self->packing->worker = worker;
    self->packing->channels[self->packing->channel_count++] = channel;
    batch->records.secret = true;
    field_put_bytes(&batch->records, TAG_CHANNEL, buffer_bytes(&packed->fields));
    for (size_t i = 0; i < packed->fd_count; i++)
        batch->fds[batch->fd_count++] = packed->fds[i];
    channel->move = CHANNEL_FROZEN;
    loop_pause_tasks(&channel->service_worker->tasks);
    loop_pause_tasks(&channel->service_worker->timers);

    if (batch->fd_count + COUNT_OF(packed->fds) > BATCH_FDS_MAX ||
        buffer_size(&batch->records) > BATCH_BYTES_ENOUGH)
        dispatch(self, false);
    else
        job_queue(&worker->loop->reactor, &self->seal);
    return 0;
}

static void stay(struct channel *channel, const char *cause)
{
    log_warning("%s: a channel cannot be handed over: %s", channel_service(channel)->name, cause);
    channel->move = CHANNEL_STAYS;
    channel_wake(channel);
}

/* The last step of the job of a channel that is leaving. -EAGAIN leaves it to a later run. */
static void try_to_export(struct channel *channel)
{
    struct packed packed = {.fields.secret = true}; /* It may hold TLS keys, or a Redis password. */
    int result = channel->interrupted ? -EINTR : save(channel, &packed);
    if (result == 0 && !is_understood(&packed.fields))
        stay(channel, "it has state that the new version does not know");
    else if (result == 0)
        result = freeze(channel, &packed);
    if (result < 0 && result != -EAGAIN)
        stay(channel, strerror(-result));
    buffer_free(&packed.fields);
}

static bool may_leave(const struct channel *channel)
{
    const struct service *service = channel_service(channel);
    return export_workers[channel_worker(channel)->index].round && service->movable &&
           channel->cut_ms == CLOCK_NEVER && (!channel->outbound || service->moves_whole);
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
    struct export_worker *self = CONTAINER_OF(async, struct export_worker, async);
    struct worker *worker = &workers.each[self - export_workers];
    pthread_mutex_lock(&state.lock);
    uint64_t round = state.round;
    pthread_mutex_unlock(&state.lock);
    if (round == self->round)
        return;

    dispatch(self, false);
    self->round = round;
    self->sweeping = round != 0;
    channels_visit(worker, mark, NULL);
    job_cancel(&self->seal);
    job_queue(&worker->loop->reactor, &self->seal);
}

/* ---- The sending thread ---- */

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

void export_set_known_tags(const struct known_tags *known)
{
    pthread_mutex_lock(&state.lock);
    memcpy(state.known_tags, known->tags, known->count * sizeof *known->tags);
    state.known_tag_count = known->count;
    pthread_mutex_unlock(&state.lock);
}

void export_begin(void)
{
    serve_set_exporter(try_to_export);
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

void export_decide(struct export_batch *frozen, bool moved)
{
    buffer_free(&frozen->batch.records);
    frozen->moved = moved;
    frozen->task.run = on_result;
    if (loop_post(frozen->worker->loop, &frozen->task) < 0) {
        /* Their loop has ended. Left as open, they would be reported as cut. */
        for (size_t i = 0; moved && i < frozen->channel_count; i++)
            frozen->channels[i]->service_worker->service->open--;
        free(frozen);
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

/* A worker learns that a batch has moved in one turn, and frees its channels in the next. */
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
    for (struct export_batch *frozen; (frozen = export_take_ready(0));)
        export_decide(frozen, false);
    notify_workers();
}
