#include "handover/import.h"

#include <errno.h>
#include <stdlib.h>
#include <string.h>
#include <unistd.h>

#include "base/shortage.h"
#include "channel/intake.h"
#include "channel/serve.h"
#include "handover/export.h"
#include "io/tls.h"
#include "service/stats.h"

struct imported_channel {
    struct list link;
    struct task task;
    struct service_worker *service_worker; /* NULL until a worker has it. */
    struct channel *channel;               /* That worker's. */
    int fds[2];
    struct saved_channel saved;
    size_t record_size;
    char record[]; /* What `saved` points into. */
};

static _Atomic size_t channels_cut;

static void free_imported(struct imported_channel *entry)
{
    for (size_t i = 0; i < COUNT_OF(entry->fds); i++)
        if (entry->fds[i] >= 0)
            close(entry->fds[i]);
    explicit_bzero(entry->record, entry->record_size); /* It may hold TLS keys. */
    free(entry);
}

static struct imported_channel *imported_of(struct list *link)
{
    return CONTAINER_OF(link, struct imported_channel, link);
}

/* ---- On a worker ---- */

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

    channel_worker(channel)->current = channel;
    result = channel_ops(channel)->restore(channel, (struct record){.rest = saved->handler});
    channel_worker(channel)->current = NULL;
    channel->opened = result == 0;
    if (result < 0)
        return result;
    if ((channel->upstream != NULL) != (saved->stream_count == 2))
        return -EBADMSG;
    return channel->upstream ? restore_stream(channel->upstream, &saved->streams[1]) : 0;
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
static void restore(struct imported_channel *entry, enum channel_move move)
{
    struct channel *channel = serve_new_channel(entry->service_worker, &entry->saved.peer);
    if (!(entry->channel = channel)) {
        channels_cut++;
        intake_count_failure(entry->service_worker, ENOMEM);
        return;
    }
    channel->move = move;
    cut_if_failed(channel, restore_state(channel, &entry->saved));
}

static void on_restore(struct task *task)
{
    restore(CONTAINER_OF(task, struct imported_channel, task), CHANNEL_ARRIVING);
}

static void let_run(struct channel *channel)
{
    channel->move = CHANNEL_STAYS;
    job_queue(channel_reactor(channel), &channel->job);
}

static void on_adopt(struct task *task)
{
    struct imported_channel *entry = CONTAINER_OF(task, struct imported_channel, task);
    struct channel *channel = entry->channel;
    if (channel) {
        struct stream *streams[] = {&channel->client, channel->upstream};
        for (size_t i = 0; i < COUNT_OF(streams); i++) {
            if (streams[i] && entry->fds[i] >= 0 && channel->phase != CHANNEL_ENDED) {
                struct record fields = {.rest = entry->saved.streams[i].transport};
                cut_if_failed(channel,
                              stream_open_restored(streams[i], tls_transport_or_tcp(fields),
                                                   entry->fds[i], fields));
                entry->fds[i] = -1;
            }
        }
        let_run(channel);
        export_include(channel);
    }
    free_imported(entry);
}

static void on_restore_and_adopt(struct task *task)
{
    restore(CONTAINER_OF(task, struct imported_channel, task), CHANNEL_STAYS);
    on_adopt(task);
}

static void on_abandon(struct task *task)
{
    struct imported_channel *entry = CONTAINER_OF(task, struct imported_channel, task);
    if (entry->channel) {
        channel_abort(entry->channel, LULL_CLOSED_MOVED);
        let_run(entry->channel);
    }
    free_imported(entry);
}

/* ---- On the receiving thread ---- */

static void count_cut(const struct saved_channel *saved, const char *cause)
{
    char peer[ENDPOINT_TEXT_SIZE];
    log_warning("%s: closing %s: %s", saved->service, endpoint_format(&saved->peer, peer), cause);
    channels_cut++;
    stats_add(saved->service, &(struct totals){.values[COUNTER_CUT] = 1});
}

/* Returns NULL only if memory stays short until the deadline. */
static struct imported_channel *make_entry(struct bytes fields, uint64_t deadline_ms)
{
    struct imported_channel *entry;
    while (!(entry = malloc(sizeof *entry + fields.size)))
        if (!shortage_wait(-ENOMEM, deadline_ms))
            return NULL;
    *entry = (struct imported_channel){.fds = {-1, -1}, .record_size = fields.size};
    memcpy(entry->record, fields.data, fields.size);
    return entry;
}

int import_unpack(struct batch *batch, bool may_refuse, struct list *imported)
{
    size_t used = 0;
    uint64_t deadline_ms = shortage_deadline_ms();
    struct record fields = record_of(&batch->records);
    for (struct record channel; field_next(&fields, TAG_CHANNEL, &channel);) {
        struct imported_channel *entry = make_entry(channel.rest, deadline_ms);
        if (!entry)
            return -ENOMEM;
        int result =
            batch_get_channel((struct bytes){entry->record, channel.rest.size}, &entry->saved);
        size_t sockets = entry->saved.stream_count;
        if (sockets > batch->fd_count - used)
            result = -EBADMSG;

        if (result == 0) {
            for (size_t i = 0; i < sockets; i++) {
                entry->fds[i] = batch->fds[used + i];
                batch->fds[used + i] = -1;
            }
            list_append(imported, &entry->link);
        } else if (result == -ENOTSUP && !may_refuse) {
            count_cut(&entry->saved, "it has state that this version does not know");
            free_imported(entry);
        } else {
            free_imported(entry);
            return result;
        }
        used += sockets;
    }
    return fields.failed || used < batch->fd_count ? -EBADMSG : 0;
}

static bool post(struct imported_channel *entry, void (*run)(struct task *))
{
    entry->task = (struct task){.run = run};
    return loop_post(entry->service_worker->worker->loop, &entry->task) == 0;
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
static bool place(struct imported_channel *entry, void (*run)(struct task *))
{
    struct service *service = find_oldest(entry->saved.service);
    if (!service || service->lost_state ||
        !service_has_signature(service, entry->saved.signature) || !service_enter(service))
        return false;

    service_count_open(service);
    service_leave(service);
    size_t loop = entry->saved.loop;
    entry->service_worker =
        loop ? &service->workers[(loop - 1) % workers.group.count] : intake_next_worker(service);
    if (post(entry, run))
        return true;
    entry->service_worker = NULL;
    service_count_abandoned(service);
    return false;
}

void import_restore(struct list *imported)
{
    LIST_EACH (at, imported)
        place(imported_of(at), on_restore);
    workers_catch_up(CLOCK_NEVER);
}

size_t import_adopt(struct list *imported)
{
    size_t count = 0;
    for (struct list *link; (link = list_pop(imported));) {
        struct imported_channel *entry = imported_of(link);
        if (entry->service_worker ? post(entry, on_adopt) : place(entry, on_restore_and_adopt)) {
            count++;
        } else {
            count_cut(&entry->saved,
                      "it was handed over too late, or to no service that can take it");
            free_imported(entry);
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
        struct imported_channel *entry = imported_of(link);
        if (!entry->service_worker || !post(entry, on_abandon))
            free_imported(entry);
    }
}
