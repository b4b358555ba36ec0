#include "handover/import.h"

#include <errno.h>
#include <stdlib.h>
#include <string.h>
#include <unistd.h>

#include "base/shortage.h"
#include "base/socket.h"
#include "handover/export.h"
#include "service/stats.h"

struct imported_channel {
    struct list link;
    struct task task;
    struct service_worker *service_worker; /* NULL until a worker has it. */
    struct channel *channel;               /* That worker's. */
    int fds[2];
    struct saved_channel saved;
    char record[]; /* What `saved` points into. */
};

static _Atomic size_t channels_cut;

static struct service_worker *next_service_worker(struct service *service)
{
    static _Atomic size_t turn;
    return &service->workers[turn++ % workers.group.count];
}

static void give_up(struct service_worker *service_worker, int error)
{
    log_warning("%s: a connection was reset: %s", service_worker->service->name, strerror(error));
    counters_add(&service_worker->counters, COUNTER_CUT, 1);
    service_count_closed(service_worker->service);
}

/* ---- Accepted connections ---- */

static void on_arrival(struct task *task)
{
    struct arrival *arrival = CONTAINER_OF(task, struct arrival, task);
    struct channel *channel = channel_create(arrival->service_worker, &arrival->peer);
    if (channel) {
        int result = stream_open(&channel->client, arrival->fd);
        if (result < 0) {
            channel_warn(channel, "%s", strerror(-result));
            channel_abort(channel, LULL_CLOSED_CUT);
        }
    } else {
        close(arrival->fd);
        give_up(arrival->service_worker, ENOMEM);
    }
    free(arrival);
}

int intake_send(struct service *service, struct arrival *arrival)
{
    arrival->task = (struct task){.run = on_arrival};
    arrival->service_worker = next_service_worker(service);
    int result = loop_post(arrival->service_worker->worker->loop, &arrival->task);
    if (result < 0) {
        close(arrival->fd);
        free(arrival);
    }
    return result;
}

/* ---- Adopted connections ---- */

static void free_imported(struct imported_channel *imported_channel)
{
    for (size_t i = 0; i < COUNT_OF(imported_channel->fds); i++)
        if (imported_channel->fds[i] >= 0)
            close(imported_channel->fds[i]);
    free(imported_channel);
}

static struct imported_channel *imported_of(struct list *link)
{
    return CONTAINER_OF(link, struct imported_channel, link);
}

static int restore_stream(struct stream *stream, const struct saved_stream *saved)
{
    stream->received_bytes = saved->received_bytes;
    stream->sent_bytes = saved->sent_bytes;
    stream->last_io_ms = MIN(saved->last_io_ms, stream->reactor->now_ms);
    stream->error = saved->error;
    stream->input_ended = saved->input_ended;
    stream->output_ended = saved->output_ended;
    return buffer_append(&stream->output, saved->output.data, saved->output.size);
}

static int restore_state(struct channel *channel, const struct saved_channel *saved)
{
    channel->phase = saved->phase;
    channel->reason = saved->reason;
    channel->opened_ms = MIN(saved->opened_ms, channel_now_ms(channel));
    channel->closing_ms = channel_now_ms(channel);
    channel->handled_bytes = saved->handled_bytes;
    channel->counted_received_bytes = saved->streams[0].received_bytes;
    channel->counted_sent_bytes = saved->streams[0].sent_bytes;

    int result = restore_stream(&channel->client, &saved->streams[0]);
    if (result == 0)
        result = buffer_append(&channel->input, saved->input.data, saved->input.size);
    if (result < 0 || !saved->opened)
        return result;

    channel->service_worker->worker->current = channel;
    result = channel->service_worker->service->kind->restore(channel, saved);
    channel->service_worker->worker->current = NULL;
    channel->opened = result == 0;
    if (result == 0 && channel->upstream && saved->stream_count == 2)
        result = restore_stream(channel->upstream, &saved->streams[1]);
    return result;
}

static void cut_if_failed(struct channel *channel, int result)
{
    if (result < 0) {
        channels_cut += channel->phase != CHANNEL_ENDED;
        channel_warn(channel, "it could not be restored: %s", strerror(-result));
        channel_abort(channel, LULL_CLOSED_CUT);
    }
}

/* The channel has no sockets yet, so whatever its module writes is only queued. */
static void restore(struct imported_channel *imported_channel, enum channel_move move)
{
    struct channel *channel =
        channel_create(imported_channel->service_worker, &imported_channel->saved.peer);
    if (!(imported_channel->channel = channel)) {
        channels_cut++;
        give_up(imported_channel->service_worker, ENOMEM);
        return;
    }
    channel->move = move;
    cut_if_failed(channel, restore_state(channel, &imported_channel->saved));
}

static void on_restore(struct task *task)
{
    restore(CONTAINER_OF(task, struct imported_channel, task), CHANNEL_ARRIVING);
}

static void let_run(struct channel *channel)
{
    channel->move = CHANNEL_STAYS;
    job_queue(channel->client.reactor, &channel->job);
}

static void on_adopt(struct task *task)
{
    struct imported_channel *imported_channel = CONTAINER_OF(task, struct imported_channel, task);
    struct channel *channel = imported_channel->channel;
    if (channel) {
        struct stream *streams[] = {&channel->client, channel->upstream};
        for (size_t i = 0; i < COUNT_OF(streams); i++) {
            if (streams[i] && imported_channel->fds[i] >= 0 && channel->phase != CHANNEL_ENDED) {
                socket_keep_urgent_data(imported_channel->fds[i]); /* An older sender has not. */
                cut_if_failed(channel, stream_open(streams[i], imported_channel->fds[i]));
                imported_channel->fds[i] = -1;
            }
        }
        let_run(channel);
        export_include(channel);
    }
    free_imported(imported_channel);
}

static void on_restore_and_adopt(struct task *task)
{
    restore(CONTAINER_OF(task, struct imported_channel, task), CHANNEL_STAYS);
    on_adopt(task);
}

static void on_abandon(struct task *task)
{
    struct imported_channel *imported_channel = CONTAINER_OF(task, struct imported_channel, task);
    if (imported_channel->channel) {
        channel_abort(imported_channel->channel, LULL_CLOSED_MOVED);
        let_run(imported_channel->channel);
    }
    free_imported(imported_channel);
}

int import_unpack(struct batch *batch, struct list *imported)
{
    size_t used = 0;
    uint64_t deadline_ms = shortage_deadline_ms();
    struct record records = record_of(&batch->records);
    while (record_has_more(&records)) {
        struct bytes record = record_get_bytes(&records);
        struct imported_channel *imported_channel;
        while (!(imported_channel = malloc(sizeof *imported_channel + record.size)))
            if (!shortage_wait(-ENOMEM, deadline_ms))
                return -ENOMEM;
        *imported_channel = (struct imported_channel){.fds = {-1, -1}};
        record.data = memcpy(imported_channel->record, record.data, record.size);
        if (batch_get_channel(record, &imported_channel->saved) < 0 ||
            imported_channel->saved.stream_count > batch->fd_count - used) {
            free(imported_channel);
            return -EBADMSG;
        }
        for (size_t i = 0; i < imported_channel->saved.stream_count; i++) {
            imported_channel->fds[i] = batch->fds[used];
            batch->fds[used++] = -1;
        }
        list_append(imported, &imported_channel->link);
    }
    return used == batch->fd_count ? 0 : -EBADMSG;
}

static bool post(struct imported_channel *imported_channel, void (*run)(struct task *))
{
    imported_channel->task = (struct task){.run = run};
    return loop_post(imported_channel->service_worker->worker->loop, &imported_channel->task) == 0;
}

/* The one that the sender was offered, although a reload may have removed or replaced it since. */
static struct service *find_oldest(const char *name)
{
    SERVICES_EACH (service)
        if (service->was_listed && strcmp(service->name, name) == 0)
            return service;
    return NULL;
}

/* Gives it to a worker, if a service can take it. */
static bool place(struct imported_channel *imported_channel, void (*run)(struct task *))
{
    char protocol[BATCH_PROTOCOL_SIZE];
    struct service *service = find_oldest(imported_channel->saved.service);
    if (!service || !service->kind->can_move(service->origin) ||
        strcmp(batch_protocol(service->origin, protocol), imported_channel->saved.protocol) != 0 ||
        !service_enter(service))
        return false;

    service_count_open(service);
    service_leave(service);
    imported_channel->service_worker = next_service_worker(service);
    if (post(imported_channel, run))
        return true;
    imported_channel->service_worker = NULL;
    service_count_closed(service);
    return false;
}

void import_restore(struct list *imported)
{
    LIST_EACH (at, imported)
        place(imported_of(at), on_restore);
    workers_catch_up(CLOCK_NEVER);
}

static void cut_unplaced(struct imported_channel *imported_channel)
{
    const struct saved_channel *saved = &imported_channel->saved;
    char peer[ENDPOINT_TEXT_SIZE];
    log_warning("%s: closing %s: it was handed over too late, or to no service that can take it",
                saved->service, endpoint_format(&saved->peer, peer));
    channels_cut++;
    stats_add(saved->service, &(struct totals){.values[COUNTER_CUT] = 1});
    free_imported(imported_channel);
}

size_t import_adopt(struct list *imported)
{
    size_t count = 0;
    for (struct list *link; (link = list_pop(imported));) {
        struct imported_channel *imported_channel = imported_of(link);
        if (imported_channel->service_worker ? post(imported_channel, on_adopt)
                                             : place(imported_channel, on_restore_and_adopt)) {
            count++;
        } else {
            cut_unplaced(imported_channel);
        }
    }
    return count;
}

size_t import_count_cut(void)
{
    return channels_cut;
}

void import_abandon(struct list *imported)
{
    for (struct list *link; (link = list_pop(imported));) {
        struct imported_channel *imported_channel = imported_of(link);
        if (!imported_channel->service_worker || !post(imported_channel, on_abandon))
            free_imported(imported_channel);
    }
}
