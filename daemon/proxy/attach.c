#include "proxy/attach.h"

#include <ctype.h>
#include <errno.h>
#include <stdlib.h>

#include "protocol/proxy_header.h"
#include "protocol/redis.h"
#include "proxy/upstream.h"

enum { KEEPALIVE_DELAY_MS = 250 };

#define UNAVAILABLE                                                                                \
    "HTTP/1.1 503 Service Unavailable\r\nContent-Length: 0\r\nConnection: close\r\n\r\n"

int attach_add_outbound(struct proxy_channel *proxy)
{
    if (!(proxy->outbound = malloc(sizeof *proxy->outbound)))
        return -ENOMEM;
    outbound_init(proxy->outbound, channel_reactor(&proxy->base), &proxy->base.job);
    proxy->base.upstream = &proxy->outbound->stream;
    return 0;
}

void attach_drop_upstream(struct proxy_channel *proxy, bool orderly)
{
    if (proxy->outbound)
        stream_close(&proxy->outbound->stream, orderly);
    free(proxy->outbound);
    proxy->outbound = NULL;
    proxy->base.upstream = NULL;
    upstream_release(&proxy->lease);
}

int attach_begin(struct proxy_channel *proxy, uint64_t since_ms)
{
    if (!(proxy->seeking = malloc(sizeof *proxy->seeking)))
        return -ENOMEM;
    *proxy->seeking = (struct seeking){.since_ms = since_ms,
                                       .search.began_ms = channel_now_ms(&proxy->base),
                                       .hold.job = &proxy->base.job};
    proxy->link = LINK_CONNECTING;
    return 0;
}

static void stop_seeking(struct proxy_channel *proxy)
{
    if (proxy->seeking)
        hold_leave(proxy->base.service_worker, &proxy->seeking->hold);
    free(proxy->seeking);
    proxy->seeking = NULL;
    proxy->base.throttled = false;
}

void attach_free(struct proxy_channel *proxy)
{
    stop_seeking(proxy);
    attach_drop_upstream(proxy, false);
    free(proxy->destination);
}

/* ---- With no upstream ---- */

/* Shows the start of the client's next request, and leaves it unread. */
static struct bytes peek(struct channel *channel, char *room, size_t size)
{
    if (buffer_size(&channel->input) > 0)
        return buffer_bytes(&channel->input);
    return (struct bytes){room, stream_peek(&channel->client, room, size)};
}

static bool has_request(struct channel *channel)
{
    return peek(channel, &(char){0}, 1).size > 0;
}

static bool has_sent_http1_request(struct proxy_channel *proxy)
{
    char room[4];
    struct bytes start = peek(&proxy->base, room, sizeof room);
    return proxy_channel_settings(&proxy->base)->protocol == PROTOCOL_HTTP &&
           start.size >= sizeof room && isupper((unsigned char)start.data[0]) &&
           memcmp(start.data, "PRI ", sizeof room) != 0;
}

static void turn_away(struct proxy_channel *proxy, bool was_held)
{
    struct channel *channel = &proxy->base;
    char peer[ENDPOINT_TEXT_SIZE];
    log_warning("%s: no upstream could be reached for %s%s", channel_service(channel)->name,
                endpoint_format(&channel->peer, peer), was_held ? " within hold_timeout" : "");
    channel->found_no_upstream = true;
    if (was_held)
        channel_count(&proxy->base, COUNTER_HOLD_TIMEOUTS);
    if (was_held && has_sent_http1_request(proxy)) {
        stream_write(&channel->client, UNAVAILABLE, strlen(UNAVAILABLE));
        channel_close(channel, LULL_CLOSED_BY_HANDLER);
    } else {
        channel_close(channel, LULL_CLOSED_RESET); /* After any reply from the last upstream. */
    }
    stop_seeking(proxy);
}

static void hold(struct proxy_channel *proxy)
{
    struct channel *channel = &proxy->base;
    struct seeking *seeking = proxy->seeking;
    proxy->link = LINK_HELD;
    channel->throttled = true;
    if (proxy_channel_settings(channel)->hold_timeout_ms == 0)
        turn_away(proxy, false);
    else if (hold_enter(channel->service_worker, &seeking->hold, seeking->since_ms) < 0)
        channel_cut_for_lack_of_memory(channel);
}

/*
 * Ends the channel if its client has left. A FIN after a request is only a half-close; so is a bare
 * one in an unknown protocol, where the upstream may speak first.
 */
static bool end_if_client_has_left(struct proxy_channel *proxy)
{
    struct channel *channel = &proxy->base;
    bool has_input = has_request(channel);
    if (channel->client.error == ENOMEM)
        channel_cut_for_lack_of_memory(channel);
    else if (channel->client.error && (channel_config(channel)->expects_reply || !has_input))
        channel_abort(channel, LULL_CLOSED_RESET);
    else if (channel->client.input_ended && !has_input && relay_is_followed(&proxy->relay))
        channel_close(channel, LULL_CLOSED_BY_PEER);
    if (channel->phase != CHANNEL_OPEN)
        stop_seeking(proxy);
    return channel->phase != CHANNEL_OPEN;
}

static void pump_detached(struct proxy_channel *proxy)
{
    struct channel *channel = &proxy->base;
    if (end_if_client_has_left(proxy))
        return;
    if (!has_request(channel)) {
        if (channel->last_called)
            channel_close(channel, LULL_CLOSED_BY_DRAIN);
    } else if (attach_begin(proxy, channel_now_ms(channel)) < 0) {
        channel_cut_for_lack_of_memory(channel);
    }
}

static void pump_held(struct proxy_channel *proxy)
{
    struct seeking *seeking = proxy->seeking;
    if (end_if_client_has_left(proxy))
        return;
    if (seeking->hold.state == HOLD_EXPIRED) {
        turn_away(proxy, true);
    } else if (seeking->hold.state == HOLD_RELEASED) {
        seeking->search =
            (struct search){.began_ms = channel_now_ms(&proxy->base), .needs_checked = true};
        proxy->link = LINK_CONNECTING;
    } else if (seeking->hold.state == HOLD_NONE) { /* It has come from another process. */
        hold(proxy);
    }
}

/* ---- Connecting ---- */

static int queue_proxy_header(struct proxy_channel *proxy)
{
    struct channel *channel = &proxy->base;
    int64_t version = proxy_channel_settings(channel)->send_proxy_protocol;
    union endpoint own;
    if (version == PROXY_PROTOCOL_NONE)
        return 0;
    int result = proxy->destination ? 0 : stream_local_address(&channel->client, &own);
    if (channel->peer.any.sa_family == AF_UNIX || result == -EAFNOSUPPORT) {
        struct bytes header = proxy_header_local((enum proxy_protocol)version);
        return buffer_append(&channel->upstream->output, header.data, header.size);
    }
    if (result < 0)
        return -ENOTCONN;
    proxy_header_write((enum proxy_protocol)version, &channel->peer,
                       proxy->destination ? proxy->destination : &own, &channel->upstream->output);
    return channel->upstream->output.failed ? -ENOMEM : 0;
}

/* Returns whether the channel now has a server to connect to. */
static bool take_server(struct proxy_channel *proxy)
{
    struct channel *channel = &proxy->base;
    struct seeking *seeking = proxy->seeking;
    int result = -ENOENT;
    bool may_wait = proxy_channel_settings(channel)->hold_timeout_ms > 0;
    if (seeking->hold.state == HOLD_RELEASED || !may_wait ||
        !hold_has_waiting(channel->service_worker))
        result = choose_server(pool_of(channel_service(channel)), &channel->peer,
                               (uint64_t)proxy_channel_settings(channel)->connect_timeout_ms,
                               &seeking->search, &proxy->lease);
    if (result == -EAGAIN) {
        channel_wake_by(channel,
                        clock_backoff_ms(seeking->search.began_ms, channel_now_ms(channel)));
    } else if (result < 0) {
        hold(proxy);
        channel_wake(channel);
    } else if (attach_add_outbound(proxy) < 0) {
        channel_cut_for_lack_of_memory(channel);
    } else if (queue_proxy_header(proxy) < 0) {
        channel_warn(channel, "its PROXY header could not be made");
        channel_abort(channel, LULL_CLOSED_CUT);
    }
    return result == 0 && channel->phase == CHANNEL_OPEN;
}

/* For a detached client that cannot go on with the upstream that it has reached. */
static void give_up_session(struct proxy_channel *proxy, const char *cause)
{
    channel_count(&proxy->base, COUNTER_REPLAYS_FAILED);
    channel_warn(&proxy->base, "%s %s", upstream_text(proxy->lease.upstream), cause);
    channel_close(&proxy->base, LULL_CLOSED_REFUSED);
    attach_drop_upstream(proxy, false);
    stop_seeking(proxy);
}

/* `cause` is NULL if the server is only too early. */
static void try_another(struct proxy_channel *proxy, const char *cause)
{
    if (cause) {
        channel_count(&proxy->base, COUNTER_CONNECTS_FAILED);
        choose_note_attempt(&proxy->lease, cause);
    } else {
        choose_note_too_early(&proxy->lease);
    }
    attach_drop_upstream(proxy, !cause);
    proxy->link = LINK_CONNECTING;
}

static void become_attached(struct proxy_channel *proxy)
{
    choose_note_attempt(&proxy->lease, NULL);
    stop_seeking(proxy);
    proxy->link = LINK_ATTACHED;
    proxy->lacks_keepalive = true;
    channel_forget_deadline(&proxy->base);
}

static void on_connected(struct proxy_channel *proxy)
{
    const struct tracking *tracking = &proxy->relay.tracking;
    if (proxy->was_detached && tracking->tracker == &redis_tracker &&
        !upstream_is_the_only(proxy->lease.upstream)) { /* The config has changed since. */
        give_up_session(proxy, "is no longer the only upstream, and may have other data");
        return;
    }
    struct bytes session =
        proxy->was_detached ? tracking->tracker->attach(tracking->state) : BYTES("");
    if (session.size == 0) {
        become_attached(proxy);
        return;
    }
    stream_write(proxy->base.upstream, session.data, session.size);
    proxy->link = LINK_REPLAYING;
}

static void pump_connecting(struct proxy_channel *proxy)
{
    struct channel *channel = &proxy->base;
    while (proxy->outbound || take_server(proxy)) {
        struct outbound_options options = {
            .connect_timeout_ms = (uint64_t)proxy_channel_settings(channel)->connect_timeout_ms,
            .eager = !stream_is_open(channel->upstream) &&
                     (proxy->was_detached || stream_has_output(channel->upstream) ||
                      stream_unread_bytes(&channel->client) > 0)};
        int result = outbound_connect(proxy->outbound, &proxy->lease.server->address, options,
                                      &channel->timer);
        if (result == 0)
            on_connected(proxy);
        if (result == 0 || result == -EINPROGRESS)
            return;
        try_another(proxy, strerror(-result));
    }
}

static void pump_replaying(struct proxy_channel *proxy)
{
    struct channel *channel = &proxy->base;
    struct stream *upstream = channel->upstream;
    const struct tracking *tracking = &proxy->relay.tracking;
    char *room = channel_worker(channel)->scratch.buffer;
    uint64_t timeout_ms = (uint64_t)proxy_channel_settings(channel)->connect_timeout_ms;
    stream_flush(upstream);
    struct bytes answer = {room, stream_read(upstream, room, WORKER_READ_BYTES)};
    enum replay replay = tracking->tracker->feed_replay(tracking->state, answer);

    if (replay == REPLAY_DONE) {
        become_attached(proxy);
    } else if (replay == REPLAY_FAILED) {
        give_up_session(proxy, "refused the commands that had set up its session");
    } else if (replay == REPLAY_TOO_EARLY) {
        try_another(proxy, NULL);
    } else if (upstream->input_ended) {
        try_another(proxy, "it closed the connection at once");
    } else if (channel_has_reached(channel, proxy->outbound->since_ms + timeout_ms)) {
        try_another(proxy, strerror(ETIMEDOUT));
    }
    if (proxy->link == LINK_CONNECTING || (proxy->seeking && stream_is_readable(upstream)))
        channel_wake(channel);
}

void attach_pump(struct proxy_channel *proxy)
{
    struct channel *channel = &proxy->base;
    stream_flush(&channel->client);
    if (proxy->link == LINK_DETACHED)
        pump_detached(proxy);
    /* A step that closes the channel ends its search. */
    if (proxy->seeking && proxy->link == LINK_HELD)
        pump_held(proxy);
    if (proxy->seeking && proxy->link == LINK_CONNECTING)
        pump_connecting(proxy);
    if (proxy->seeking && proxy->link == LINK_REPLAYING)
        pump_replaying(proxy);
}

void attach_check_keepalive(struct proxy_channel *proxy, bool at_once)
{
    struct channel *channel = &proxy->base;
    if (!proxy->lacks_keepalive || proxy->link != LINK_ATTACHED ||
        !(at_once || channel_has_reached(channel, proxy->outbound->since_ms + KEEPALIVE_DELAY_MS)))
        return;
    proxy->lacks_keepalive = false;
    outbound_set_keepalive(proxy->outbound, (uint64_t)channel_config(channel)->keepalive_ms);
}
