#include "channel/serve.h"

#include <ctype.h>
#include <inttypes.h>
#include <stdio.h>
#include <stdlib.h>

#include "channel/budget.h"
#include "channel/opening.h"
#include "channel/settle.h"
#include "io/tls.h"

enum { RETIRE_QUIET_MS = 2000, RETIRE_TIMEOUT_MS = 60000 }; /* For a TLS key near its limit. */

static const char *const reason_names[] = {
    [LULL_CLOSED_BY_PEER] = "peer",
    [LULL_CLOSED_BY_HANDLER] = "handler",
    [LULL_CLOSED_BY_DRAIN] = "drain",
    [LULL_CLOSED_IDLE] = "idle",
    [LULL_CLOSED_RESET] = "reset",
    [LULL_CLOSED_ABORTED] = "aborted",
    [LULL_CLOSED_REFUSED] = "refused",
    [LULL_CLOSED_CUT] = "cut",
    [LULL_CLOSED_UNREACHABLE] = "unreachable",
};

static void (*_Atomic exporter)(struct channel *channel);

void serve_set_exporter(void (*export_channel)(struct channel *channel))
{
    exporter = export_channel;
}

/* ---- Counting and freeing ---- */

static void count_traffic(struct channel *channel)
{
    struct counters *counters = &channel->service_worker->counters;
    const struct stream *client = &channel->client;
    counters_add(counters, COUNTER_BYTES_RECEIVED,
                 client->received_bytes - channel->counted_received_bytes);
    counters_add(counters, COUNTER_BYTES_SENT, client->sent_bytes - channel->counted_sent_bytes);
    channel->counted_received_bytes = client->received_bytes;
    channel->counted_sent_bytes = client->sent_bytes;
}

static bool was_aborted(const struct channel *channel)
{
    if (!channel->opened && channel_config(channel)->tls)
        return false; /* A failed handshake loses no work, and has a counter of its own. */
    return channel->reason == LULL_CLOSED_REFUSED || channel->reason == LULL_CLOSED_ABORTED ||
           (channel->reason == LULL_CLOSED_IDLE && !channel->orderly) ||
           channel->client.error == TLS_ERROR_BAD_RECORD ||
           channel->client.error == TLS_ERROR_CANNOT_SEAL;
}

static void count_ending(struct channel *channel)
{
    struct counters *counters = &channel->service_worker->counters;
    const struct stream *client = &channel->client;
    size_t unread = client->input_ended ? 0 : stream_unread_bytes(client);
    counters_add(counters, COUNTER_BYTES_REFUSED,
                 client->received_bytes - channel->handled_bytes + unread);
    if (channel->reason == LULL_CLOSED_CUT) {
        counters_add(counters, COUNTER_CUT, 1);
    } else if (channel->found_no_upstream) {
        counters_add(counters, COUNTER_NO_UPSTREAM, 1);
    } else {
        counters_add(counters, COUNTER_CLOSED_ON_SILENCE, channel->fell_silent);
        counters_add(counters, COUNTER_CLOSED_ON_GUESS, channel->guessed);
        counters_add(counters, COUNTER_ABORTED, was_aborted(channel));
        counters_add(counters, COUNTER_CLOSED, 1);
    }
}

enum { TLS_TEXT_SIZE = 64 + 2 * TLS_NAME_SIZE };

/* The client chose the server name, so it is kept to what a host's name can have. */
static const char *describe_tls(const struct tls_connection *tls, char text[TLS_TEXT_SIZE])
{
    if (!tls)
        return "";
    char name[TLS_NAME_SIZE];
    snprintf(name, sizeof name, "%s", tls_connection_server_name(tls));
    for (char *at = name; *at; at++)
        if (!isalnum((unsigned char)*at) && !strchr("-._", *at))
            *at = '?';
    const char *protocol = tls_connection_protocol(tls);
    snprintf(text, TLS_TEXT_SIZE, " tls=%s cipher=%s%s%s%s%s",
             tls->records.version == TLS_1_3 ? "1.3" : "1.2", tls_cipher_name(tls->records.cipher),
             *name ? " server_name=" : "", name, *protocol ? " alpn=" : "", protocol);
    return text;
}

static void warn_of_tls_error(const struct channel *channel)
{
    if (!tls_connection_of(&channel->client.transport))
        return;
    if (channel->client.error == TLS_ERROR_BAD_RECORD)
        channel_warn(channel, "a TLS record was damaged, incomplete or out of place");
    else if (channel->client.error == TLS_ERROR_CANNOT_SEAL)
        channel_warn(channel, "a TLS record could not be sealed");
}

static void log_connection(const struct channel *channel)
{
    char peer[ENDPOINT_TEXT_SIZE], tls[TLS_TEXT_SIZE];
    const char *upstream = channel_upstream_name(channel);
    log_event(LOG_LEVEL_INFO,
              "connection service=%s peer=%s duration_ms=%" PRIu64 " bytes_received=%" PRIu64
              " bytes_sent=%" PRIu64 " reason=%s%s%s%s",
              channel_service(channel)->name, endpoint_format(&channel->peer, peer),
              clock_span_ms(channel->opened_ms, channel_now_ms(channel)),
              channel->client.received_bytes, channel->client.sent_bytes,
              reason_names[channel->reason], upstream ? " upstream=" : "", upstream ? upstream : "",
              describe_tls(tls_connection_of(&channel->client.transport), tls));
}

/* The handler comes last: if it calls exit(), nothing is left half done. */
static void destroy(struct channel *channel)
{
    struct service_worker *service_worker = channel->service_worker;
    struct service *service = service_worker->service;
    if (channel->reason != LULL_CLOSED_MOVED) {
        count_ending(channel);
        warn_of_tls_error(channel);
        if (service_worker->config->log_connections)
            log_connection(channel);
    }
    opening_free(channel);
    stream_close(&channel->client, channel->orderly);
    if (channel->upstream)
        stream_close(channel->upstream, false);
    buffer_free(&channel->input);
    budget_account(channel);

    job_cancel(&channel->job);
    timer_cancel(channel_reactor(channel), &channel->timer);
    list_remove(&channel->in_service_worker);
    service_worker->worker->loop->holds -= !service->background;

    service_enter(service); /* A removed service must not be stopped under on_end(). */
    service->outbound -= channel->outbound;
    service_count_closed(service);
    if (channel->opened)
        channel_ops(channel)->on_end(channel);
    channel_set_inactive(channel);
    service_leave(service);
    channel_release(channel);
}

/* ---- The job ---- */

static void drain_if_near_key_limit(struct channel *channel)
{
    const struct tls_connection *tls = tls_connection_of(&channel->client.transport);
    if (!tls || !tls_is_near_key_limit(&tls->records) || channel->cut_ms != CLOCK_NEVER ||
        channel->move != CHANNEL_STAYS || channel->phase == CHANNEL_ENDED)
        return;
    channel_warn(channel, "its key is near its limit, and TLS 1.2 cannot change keys");
    settle_drain_and_cut(channel, &(struct drain_params){.start_ms = channel_now_ms(channel),
                                                         .quiet_period_ms = RETIRE_QUIET_MS,
                                                         .timeout_ms = RETIRE_TIMEOUT_MS});
}

static bool is_ready_to_leave(const struct channel *channel)
{
    return channel->move == CHANNEL_LEAVING && channel->phase != CHANNEL_ENDED && !channel->opening;
}

/* While its service is paused a channel does nothing but leave, so that it starts no task. */
static bool is_halted(const struct channel *channel)
{
    return service_pause_halts_channels(channel->service_worker->pause) &&
           channel->reason != LULL_CLOSED_MOVED;
}

/* Its on_close may still send to other channels, but they do not wait for that past last call. */
static bool is_stalled_in_closing(struct channel *channel)
{
    return (channel->phase == CHANNEL_CLOSING || channel->phase == CHANNEL_RESETTING) &&
           (channel->undelivered_bytes > 0 || stream_has_output(&channel->client)) &&
           channel_has_reached(channel, channel->own_last_call_ms);
}

static void advance(struct channel *channel)
{
    /* Reading a socket's error clears it, and after a hand-over it is the new process's to read. */
    if (channel->phase != CHANNEL_ENDED && !channel->connecting)
        stream_check_error(&channel->client);
    if (channel->phase == CHANNEL_NEW)
        opening_pump(channel);
    if (channel->phase == CHANNEL_OPEN && channel->service_worker->pause == PAUSE_FOR_GOOD)
        settle_cut(channel); /* It failed to move, and the state that it needs has gone. */
    drain_if_near_key_limit(channel);
    settle_check_last_call(channel);
    if (channel->phase == CHANNEL_OPEN)
        channel_ops(channel)->pump(channel);
    settle_check(channel);
    if (is_stalled_in_closing(channel))
        channel_set_inactive(channel);
}

static void serve(struct job *job)
{
    struct channel *channel = CONTAINER_OF(job, struct channel, job);
    struct service_worker *service_worker = channel->service_worker;
    if (channel->move == CHANNEL_FROZEN || channel->move == CHANNEL_ARRIVING)
        return;
    channel_reactor(channel)->now_ms = clock_now_ms(); /* The job before may have been slow. */
    service_worker->worker->current = channel;
    bool halted = is_halted(channel);
    if (!halted)
        advance(channel);
    if (is_ready_to_leave(channel))
        exporter(channel);

    service_worker->worker->current = NULL;
    count_traffic(channel);
    if (channel->phase == CHANNEL_ENDED && !halted)
        destroy(channel);
    else
        budget_account(channel);
}

struct channel *serve_new_channel(struct service_worker *service_worker, const union endpoint *peer)
{
    struct loop *loop = service_worker->worker->loop;
    struct channel *channel =
        calloc(1, service_worker->service->channel_ops->size(service_worker->config));
    if (!channel)
        return NULL;
    loop->reactor.now_ms = clock_now_ms();
    *channel = (struct channel){.timer.job = &channel->job,
                                .service_worker = service_worker,
                                .references = 1,
                                .peer = *peer,
                                .opened_ms = loop->reactor.now_ms};
    job_init(&channel->job, serve);
    stream_init(&channel->client, &loop->reactor, &channel->job);
    list_append(&service_worker->channels, &channel->in_service_worker);
    loop->holds += !service_worker->service->background;
    settle_restart(channel);
    return channel;
}
