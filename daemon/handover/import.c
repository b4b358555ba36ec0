#include "handover/import.h"

#include <errno.h>
#include <stdlib.h>
#include <string.h>
#include <unistd.h>

#include "base/shortage.h"
#include "base/socket.h"
#include "handover/export.h"
#include "service/stats.h"

struct adoptee {
    struct list link;
    struct mail mail;
    struct share *share;     /* NULL until a worker has it. */
    struct channel *channel; /* That worker's. */
    int fds[2];
    struct saved_channel saved;
    char record[]; /* What `saved` points into. */
};

static _Atomic size_t adoptees_cut;

static struct share *next_share(struct service *service)
{
    static _Atomic size_t turn;
    return &service->shares[turn++ % workers.group.count];
}

static void give_up(struct share *share, int error)
{
    log_warning("%s: a connection was reset: %s", share->service->name, strerror(error));
    counters_add(&share->counters, COUNTER_CUT, 1);
    service_count_closed(share->service);
}

/* ---- Accepted connections ---- */

static void on_arrival(struct mail *mail)
{
    struct arrival *arrival = CONTAINER_OF(mail, struct arrival, mail);
    struct channel *channel = channel_create(arrival->share, &arrival->peer);
    if (channel) {
        int result = stream_open(&channel->client, arrival->fd);
        if (result < 0) {
            channel_warn(channel, "%s", strerror(-result));
            channel_abort(channel, LULL_CLOSED_CUT);
        }
    } else {
        close(arrival->fd);
        give_up(arrival->share, ENOMEM);
    }
    free(arrival);
}

int intake_send(struct service *service, struct arrival *arrival)
{
    arrival->mail = (struct mail){.run = on_arrival};
    arrival->share = next_share(service);
    int result = loop_post(arrival->share->worker->loop, &arrival->mail);
    if (result < 0) {
        close(arrival->fd);
        free(arrival);
    }
    return result;
}

/* ---- Adopted connections ---- */

static void free_adoptee(struct adoptee *adoptee)
{
    for (size_t i = 0; i < COUNT_OF(adoptee->fds); i++)
        if (adoptee->fds[i] >= 0)
            close(adoptee->fds[i]);
    free(adoptee);
}

static struct adoptee *adoptee_of(struct list *link)
{
    return CONTAINER_OF(link, struct adoptee, link);
}

static int restore_stream(struct stream *stream, const struct saved_stream *saved)
{
    stream->received_bytes = saved->received_bytes;
    stream->sent_bytes = saved->sent_bytes;
    stream->moved_ms = MIN(saved->moved_ms, stream->reactor->now_ms);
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

    channel->share->worker->advancing = channel;
    result = channel->share->service->kind->restore(channel, saved);
    channel->share->worker->advancing = NULL;
    channel->opened = result == 0;
    if (result == 0 && channel->far && saved->stream_count == 2)
        result = restore_stream(channel->far, &saved->streams[1]);
    return result;
}

static void cut_if_failed(struct channel *channel, int result)
{
    if (result < 0) {
        adoptees_cut += channel->phase != CHANNEL_ENDED;
        channel_warn(channel, "it could not be restored: %s", strerror(-result));
        channel_abort(channel, LULL_CLOSED_CUT);
    }
}

/* The channel has no sockets yet, so whatever its module writes is only queued. */
static void restore(struct adoptee *adoptee, enum channel_move move)
{
    struct channel *channel = channel_create(adoptee->share, &adoptee->saved.peer);
    if (!(adoptee->channel = channel)) {
        adoptees_cut++;
        give_up(adoptee->share, ENOMEM);
        return;
    }
    channel->move = move;
    cut_if_failed(channel, restore_state(channel, &adoptee->saved));
}

static void on_restore(struct mail *mail)
{
    restore(CONTAINER_OF(mail, struct adoptee, mail), CHANNEL_ARRIVING);
}

static void let_run(struct channel *channel)
{
    channel->move = CHANNEL_STAYS;
    job_queue(channel->client.reactor, &channel->job);
}

static void on_adopt(struct mail *mail)
{
    struct adoptee *adoptee = CONTAINER_OF(mail, struct adoptee, mail);
    struct channel *channel = adoptee->channel;
    if (channel) {
        struct stream *streams[] = {&channel->client, channel->far};
        for (size_t i = 0; i < COUNT_OF(streams); i++) {
            if (streams[i] && adoptee->fds[i] >= 0 && channel->phase != CHANNEL_ENDED) {
                socket_keep_urgent_data(adoptee->fds[i]); /* An older sender has not. */
                cut_if_failed(channel, stream_open(streams[i], adoptee->fds[i]));
                adoptee->fds[i] = -1;
            }
        }
        let_run(channel);
        departure_include(channel);
    }
    free_adoptee(adoptee);
}

static void on_restore_and_adopt(struct mail *mail)
{
    restore(CONTAINER_OF(mail, struct adoptee, mail), CHANNEL_STAYS);
    on_adopt(mail);
}

static void on_abandon(struct mail *mail)
{
    struct adoptee *adoptee = CONTAINER_OF(mail, struct adoptee, mail);
    if (adoptee->channel) {
        channel_abort(adoptee->channel, LULL_CLOSED_MOVED);
        let_run(adoptee->channel);
    }
    free_adoptee(adoptee);
}

int intake_unpack(struct parcel *parcel, struct list *adoptees)
{
    size_t used = 0;
    uint64_t deadline_ms = shortage_deadline_ms();
    struct record records = record_of(&parcel->records);
    while (record_has_more(&records)) {
        struct bytes record = record_get_bytes(&records);
        struct adoptee *adoptee;
        while (!(adoptee = malloc(sizeof *adoptee + record.size)))
            if (!shortage_wait(-ENOMEM, deadline_ms))
                return -ENOMEM;
        *adoptee = (struct adoptee){.fds = {-1, -1}};
        record.data = memcpy(adoptee->record, record.data, record.size);
        if (parcel_get_channel(record, &adoptee->saved) < 0 ||
            adoptee->saved.stream_count > parcel->fd_count - used) {
            free(adoptee);
            return -EBADMSG;
        }
        for (size_t i = 0; i < adoptee->saved.stream_count; i++) {
            adoptee->fds[i] = parcel->fds[used];
            parcel->fds[used++] = -1;
        }
        list_append(adoptees, &adoptee->link);
    }
    return used == parcel->fd_count ? 0 : -EBADMSG;
}

static bool post(struct adoptee *adoptee, void (*run)(struct mail *))
{
    adoptee->mail = (struct mail){.run = run};
    return loop_post(adoptee->share->worker->loop, &adoptee->mail) == 0;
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
static bool place(struct adoptee *adoptee, void (*run)(struct mail *))
{
    char protocol[PARCEL_PROTOCOL_SIZE];
    struct service *service = find_oldest(adoptee->saved.service);
    if (!service || !service->kind->can_move(service->origin) ||
        strcmp(parcel_protocol(service->origin, protocol), adoptee->saved.protocol) != 0 ||
        !service_enter(service))
        return false;

    service_count_open(service);
    service_leave(service);
    adoptee->share = next_share(service);
    if (post(adoptee, run))
        return true;
    adoptee->share = NULL;
    service_count_closed(service);
    return false;
}

void intake_restore(struct list *adoptees)
{
    LIST_EACH (at, adoptees)
        place(adoptee_of(at), on_restore);
    workers_catch_up(CLOCK_NEVER);
}

static void cut_unplaced(struct adoptee *adoptee)
{
    const struct saved_channel *saved = &adoptee->saved;
    char peer[ENDPOINT_TEXT_SIZE];
    log_warning("%s: closing %s: it was handed over too late, or to no service that can take it",
                saved->service, endpoint_format(&saved->peer, peer));
    adoptees_cut++;
    stats_add(saved->service, &(struct totals){.values[COUNTER_CUT] = 1});
    free_adoptee(adoptee);
}

size_t intake_adopt(struct list *adoptees)
{
    size_t count = 0;
    for (struct list *link; (link = list_pop(adoptees));) {
        struct adoptee *adoptee = adoptee_of(link);
        if (adoptee->share ? post(adoptee, on_adopt) : place(adoptee, on_restore_and_adopt)) {
            count++;
        } else {
            cut_unplaced(adoptee);
        }
    }
    return count;
}

size_t intake_count_cut(void)
{
    return adoptees_cut;
}

void intake_abandon(struct list *adoptees)
{
    for (struct list *link; (link = list_pop(adoptees));) {
        struct adoptee *adoptee = adoptee_of(link);
        if (!adoptee->share || !post(adoptee, on_abandon))
            free_adoptee(adoptee);
    }
}
