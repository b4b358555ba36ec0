#include "channel/opening.h"

#include <stdlib.h>

#include "channel/handshake_queue.h"
#include "channel/settle.h"
#include "io/tls.h"
#include "protocol/postgresql.h"
#include "protocol/proxy_header.h"
#include "tls/server.h"

enum { TLS_HANDSHAKE_RECORD = 22 }; /* The first byte of a ClientHello. */

struct opening {
    const struct service_config *config; /* A reload may replace the channel's meanwhile. */
    struct tls_handshake *handshake;
    struct handshake_turn turn;
    enum tls_progress progress;
    union endpoint destination;
    bool has_destination;
    bool expects_request, refused_gss; /* For PostgreSQL. */
};

static bool has_timed_out(struct channel *channel)
{
    return channel_has_reached(
        channel, channel->opened_ms + (uint64_t)channel_config(channel)->handshake_timeout_ms);
}

/* If its service's state has moved, it is the next process that opens it. */
static void open_for_handler(struct channel *channel, const union endpoint *destination)
{
    if (channel->service_worker->pause == PAUSE_FOR_GOOD) {
        channel->phase = CHANNEL_NEW;
        if (channel->move != CHANNEL_LEAVING)
            channel_close(channel, LULL_CLOSED_BY_DRAIN);
        return;
    }
    channel->phase = CHANNEL_OPEN;
    channel->opened = true;
    channel_ops(channel)->open(channel, destination);
}

/* Reads what a peek has shown. It is not the handler's, so it is not counted. */
static void skip_peeked(struct channel *channel, size_t size)
{
    stream_consume_peeked(&channel->client, channel_worker(channel)->scratch.buffer, size);
    channel->client.received_bytes = 0;
}

/* ---- TLS ---- */

static bool begin_opening(struct channel *channel, const union endpoint *destination)
{
    const struct service_config *config = channel_config(channel);
    struct opening *opening = channel->opening = malloc(sizeof *opening);
    if (!opening) {
        channel_cut_for_lack_of_memory(channel);
        return false;
    }
    *opening = (struct opening){.config = config,
                                .progress = TLS_NEEDS_INPUT,
                                .has_destination = destination != NULL,
                                .expects_request = config->tls_usage.is_postgresql};
    if (destination)
        opening->destination = *destination;
    service_config_retain(config);
    handshake_turn_init(&opening->turn, &channel->job);
    return true;
}

void opening_free(struct channel *channel)
{
    struct opening *opening = channel->opening;
    if (!opening)
        return;
    handshake_queue_leave(channel_worker(channel), &opening->turn);
    tls_handshake_free(opening->handshake);
    service_config_release(opening->config);
    free(opening);
    channel->opening = NULL;
}

static void end_opening(struct channel *channel)
{
    union endpoint destination = channel->opening->destination;
    bool has_destination = channel->opening->has_destination;
    opening_free(channel);
    channel_forget_deadline(channel);
    channel->phase = CHANNEL_OPEN;
    settle_restart(channel); /* From now on, a drain goes by the handler's times. */
    open_for_handler(channel, has_destination ? &destination : NULL);
}

static void fail(struct channel *channel, const char *cause)
{
    channel_warn(channel, "its TLS handshake failed: %s", cause);
    channel_count(channel, COUNTER_TLS_HANDSHAKES_FAILED);
    channel_close(channel, LULL_CLOSED_REFUSED);
}

/* Returns whether it has read one, and another or the handshake is to follow. */
static bool answer_postgresql(struct channel *channel)
{
    struct opening *opening = channel->opening;
    struct stream *client = &channel->client;
    uint8_t start[POSTGRESQL_REQUEST_BYTES];
    if (stream_peek(client, start, sizeof start) < sizeof start) {
        if (stream_peer_has_closed(client))
            fail(channel, "the client left");
        return false;
    }
    enum postgresql_request request = postgresql_parse_request(start);
    if (request == POSTGRESQL_CANCELS) { /* Clients before version 17 cannot encrypt these. */
        end_opening(channel);
        return false;
    }
    if (request == POSTGRESQL_ASKS_FOR_GSS && opening->refused_gss)
        request = POSTGRESQL_STARTS_IN_THE_CLEAR;
    struct bytes answer = postgresql_answer_request(request);
    stream_write(client, answer.data, answer.size);
    if (request == POSTGRESQL_STARTS_IN_THE_CLEAR || stream_has_output(client)) {
        fail(channel, "the client does not speak TLS");
        return false;
    }
    skip_peeked(channel, sizeof start);
    client->sent_bytes = 0;
    opening->refused_gss = true;
    opening->expects_request = request == POSTGRESQL_ASKS_FOR_GSS;
    return true;
}

/* Returns whether the handshake's first byte has arrived. */
static bool await_client_hello(struct channel *channel)
{
    for (uint8_t first; stream_peek(&channel->client, &first, sizeof first) > 0;) {
        if (!channel->opening && !begin_opening(channel, NULL))
            return false;
        if (!channel->opening->expects_request || first == TLS_HANDSHAKE_RECORD)
            return true;
        if (!answer_postgresql(channel))
            return false;
    }
    if (channel->client.input_ended)
        channel_close(channel, LULL_CLOSED_BY_PEER); /* A load balancer's health check. */
    return false;
}

static void take_step(struct channel *channel)
{
    struct opening *opening = channel->opening;
    struct transport *transport = &channel->client.transport;
    if (!opening->handshake &&
        !(opening->handshake = tls_transport_begin(transport, opening->config->tls->context))) {
        channel_cut_for_lack_of_memory(channel);
        return;
    }
    const char *cause = NULL;
    opening->progress = tls_transport_step(transport, opening->handshake, &cause);
    channel->client.last_io_ms = clock_now_ms();
    if (opening->progress == TLS_FAILED) {
        fail(channel, cause);
    } else if (opening->progress == TLS_DONE) {
        channel_count(channel, COUNTER_TLS_HANDSHAKES);
        if (tls_handshake_session(opening->handshake)->resumed)
            channel_count(channel, COUNTER_TLS_RESUMED);
        end_opening(channel);
    }
}

static void pump_handshake(struct channel *channel)
{
    struct opening *opening = channel->opening;
    const struct stream *client = &channel->client;
    bool can_go_on = opening->progress == TLS_NEEDS_ROOM ? stream_is_writable(client)
                                                         : stream_is_readable(client);
    if (opening->turn.evicted)
        fail(channel, "too many are under way, and it was the oldest");
    else if (!opening->handshake && stream_peer_has_closed(client))
        fail(channel, "the client left"); /* So it costs no signature. */
    else if (can_go_on && handshake_queue_ask(channel_worker(channel), &opening->turn))
        take_step(channel);
}

/* A drain closes a silent one as it does any channel. This is for one that trickles, or queues. */
static bool has_outlasted_drain(struct channel *channel)
{
    return channel_is_draining(channel) &&
           channel_has_reached(channel, channel->last_call_ms + channel->silence_ms);
}

static void await_tls(struct channel *channel)
{
    if ((channel->opening && channel->opening->handshake) || await_client_hello(channel))
        pump_handshake(channel);
    if (channel->phase == CHANNEL_NEW && has_timed_out(channel))
        fail(channel, "it took longer than handshake_timeout");
    if (channel->phase == CHANNEL_NEW && has_outlasted_drain(channel))
        channel_close(channel, LULL_CLOSED_BY_DRAIN);
}

/* ---- The PROXY header ---- */

/* The header stays in the kernel until it is whole, so there is no state to keep or to move. */
static void await_proxy_header(struct channel *channel)
{
    struct stream *client = &channel->client;
    char *header = channel_worker(channel)->scratch.buffer;
    size_t arrived = stream_peek(client, header, PROXY_HEADER_BYTES_MAX);
    bool ended = stream_peer_has_closed(client);
    union endpoint destination = channel->peer;
    stream_local_address(client, &destination);

    int size = proxy_header_parse((struct bytes){header, arrived}, &channel->peer, &destination);
    if (size > 0) {
        skip_peeked(channel, (size_t)size);
        channel_forget_deadline(channel);
        if (!channel_config(channel)->tls)
            open_for_handler(channel, &destination);
        else if (begin_opening(channel, &destination))
            await_tls(channel);
    } else if (ended && arrived == 0) {
        channel_close(channel, LULL_CLOSED_BY_PEER); /* A load balancer's health check. */
    } else if (size < 0 || ended || has_timed_out(channel)) {
        channel_warn(channel, "it did not begin with a valid PROXY header");
        channel_abort(channel, LULL_CLOSED_REFUSED);
    }
}

void opening_pump(struct channel *channel)
{
    const struct service_config *config = channel_config(channel);
    bool is_secured = tls_connection_of(&channel->client.transport); /* By the previous process. */
    if (config->accept_proxy_protocol && !channel->opening && !is_secured)
        await_proxy_header(channel);
    else if ((config->tls || channel->opening) && !is_secured)
        await_tls(channel);
    else
        open_for_handler(channel, NULL);
}
