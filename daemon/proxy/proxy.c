#include "proxy/proxy.h"

#include <errno.h>
#include <string.h>

#include "base/socket.h"
#include "channel/budget.h"
#include "channel/settle.h"
#include "handover/batch.h"
#include "io/outbound.h"
#include "protocol/proxy_header.h"
#include "proxy/health.h"

/* After a read this large, the next few use splice(): a bulk stream has short reads too. */
enum { BULK_BYTES = 16 * 1024, BULK_READS = 4 };

struct proxy_channel {
    struct channel base;
    struct stream upstream;
    struct dialer dialer;
    struct upstreams_tried tried;
    enum { PROXY_DIALING, PROXY_RELAYING, PROXY_FINISHING } stage;
    bool client_spoke_last, exchanged;
    uint8_t splices_up, splices_down; /* How many reads are still to use splice(). */
};

static struct proxy_channel *proxy_channel_of(const struct channel *channel)
{
    return CONTAINER_OF(channel, struct proxy_channel, base);
}

static size_t channel_size(const struct service_config *config)
{
    (void)config;
    return sizeof(struct proxy_channel);
}

static bool can_move(const struct service_config *config)
{
    (void)config;
    return true;
}

static void drain_with_upstream(struct proxy_channel *proxy)
{
    struct drain_params drain = upstream_drain(proxy->dialer.upstream);
    if (drain.start_ms)
        settle_drain_and_cut(&proxy->base, &drain);
}

static void on_worker_sync(struct service_worker *service_worker)
{
    if (service_worker->worker->index == 0)
        health_sync(service_worker);
    LIST_EACH (at, &service_worker->channels) {
        struct proxy_channel *proxy = proxy_channel_of(channel_of_link(at));
        if (proxy->base.opened && proxy->stage != PROXY_DIALING)
            drain_with_upstream(proxy);
    }
}

/* ---- Connecting ---- */

static void attach_upstream_side(struct proxy_channel *proxy)
{
    stream_init(&proxy->upstream, proxy->base.client.reactor, &proxy->base.job);
    proxy->base.upstream = &proxy->upstream;
}

static void open_channel(struct channel *channel, const union endpoint *destination)
{
    struct proxy_channel *proxy = proxy_channel_of(channel);
    attach_upstream_side(proxy);
    enum proxy_protocol version =
        (enum proxy_protocol)channel->service_worker->config->send_proxy_protocol;
    if (version == PROXY_PROTOCOL_NONE)
        return;

    union endpoint own;
    if (!destination && endpoint_of_socket(channel->client.watch.fd, &own) == 0)
        destination = &own;
    if (destination)
        proxy_header_write(version, &channel->peer, destination, &proxy->upstream.output);
    if (!destination || proxy->upstream.output.failed) {
        channel_warn(channel, "its PROXY header could not be made");
        channel_abort(channel, LULL_CLOSED_CUT);
    }
}

/* Moves on to the best upstream that has not been tried. With none left, resets the client. */
static bool choose_upstream(struct proxy_channel *proxy)
{
    struct channel *channel = &proxy->base;
    struct service *service = channel->service_worker->service;
    proxy->dialer =
        (struct dialer){.upstream = upstreams_choose(service, &channel->peer,
                                                     proxy->dialer.upstream, &proxy->tried),
                        .eager = stream_has_output(&proxy->upstream) ||
                                 socket_unread_bytes(channel->client.watch.fd) > 0};
    if (proxy->dialer.upstream)
        return true;

    char peer[ENDPOINT_TEXT_SIZE];
    log_warning("%s: no upstream could be reached for %s", service->name,
                endpoint_format(&channel->peer, peer));
    channel->found_no_upstream = true;
    channel_abort(channel, LULL_CLOSED_RESET);
    return false;
}

static void dial(struct proxy_channel *proxy)
{
    struct channel *channel = &proxy->base;
    if (!proxy->dialer.upstream && !choose_upstream(proxy))
        return;

    enum dial_result result;
    do {
        result = dialer_advance(&proxy->dialer, &proxy->upstream, &channel->timer,
                                channel->service_worker->config);
    } while (result == DIAL_FAILED && choose_upstream(proxy));

    if (result == DIAL_CONNECTED) {
        proxy->stage = PROXY_RELAYING;
        channel_forget_deadline(channel);
        drain_with_upstream(proxy);
    }
}

/* ---- Relaying ---- */

static bool can_relay(const struct stream *from, const struct stream *to)
{
    return stream_is_readable(from) && !stream_has_output(to);
}

/* Returns how many bytes it has passed on. */
static size_t relay(struct channel *channel, struct stream *from, struct stream *to,
                    uint8_t *splices)
{
    if (to->error || to->output_ended) {
        channel_discard(channel, from);
        return 0;
    }
    if (!can_relay(from, to))
        return 0;

    struct scratch *scratch = &channel->service_worker->worker->scratch;
    size_t size;
    if (*splices > 0)
        size = stream_splice(from, to, scratch, budget_read_size());
    else if ((size = stream_read(from, scratch->buffer, budget_read_size())) > 0)
        stream_write(to, scratch->buffer, size);
    if (size >= BULK_BYTES)
        *splices = BULK_READS;
    else if (size > 0 && *splices > 0)
        --*splices;
    return size;
}

/* The proxy cannot see messages, so it goes by who spoke last. */
static bool owes_reply(const struct proxy_channel *proxy)
{
    return proxy->client_spoke_last && !proxy->upstream.input_ended &&
           proxy->base.service_worker->config->expects_reply;
}

static void relay_both_ways(struct proxy_channel *proxy)
{
    struct channel *channel = &proxy->base;
    struct stream *client = &channel->client, *upstream = &proxy->upstream;
    if (relay(channel, upstream, client, &proxy->splices_down) > 0) {
        proxy->exchanged |= proxy->client_spoke_last;
        proxy->client_spoke_last = false;
    }

    if (channel->last_called && channel->service_worker->config->expects_reply &&
        !owes_reply(proxy) && (proxy->exchanged || upstream->input_ended))
        channel->refusing = true;
    if (channel->refusing) { /* A client stuck in a write reads no replies. */
        channel_discard(channel, client);
        return;
    }
    size_t size = relay(channel, client, upstream, &proxy->splices_up);
    channel->handled_bytes += size;
    proxy->client_spoke_last |= size > 0;
}

/* EPIPE means that the reset came after the FIN, in answer to something sent later. */
static bool has_ended_cleanly(const struct stream *stream)
{
    return stream->input_ended && (!stream->error || stream->error == EPIPE);
}

static bool has_broken(const struct stream *stream)
{
    return stream->input_ended && stream->error;
}

static void close_if_over(struct proxy_channel *proxy)
{
    struct channel *channel = &proxy->base;
    struct stream *client = &channel->client, *upstream = &proxy->upstream;
    if (has_broken(upstream)) {
        channel_close(channel, LULL_CLOSED_RESET);
        return;
    }
    bool finishing = proxy->stage == PROXY_FINISHING;
    bool both_ended = upstream->input_ended && (client->input_ended || finishing);
    if (!both_ended && !has_broken(client))
        return;

    if (stream_undelivered_bytes(upstream) > 0)
        settle_poll(channel);
    else if (has_broken(client))
        channel_abort(channel, LULL_CLOSED_RESET);
    else
        channel_close(channel, finishing ? LULL_CLOSED_BY_DRAIN : LULL_CLOSED_BY_PEER);
}

static void pass_on_ends(struct proxy_channel *proxy)
{
    struct channel *channel = &proxy->base;
    if (has_ended_cleanly(&proxy->upstream))
        stream_end_output(&channel->client);
    if (has_ended_cleanly(&channel->client) && !channel_has_refused(channel))
        stream_end_output(&proxy->upstream);
}

static void pump(struct channel *channel)
{
    struct proxy_channel *proxy = proxy_channel_of(channel);
    struct stream *client = &channel->client, *upstream = &proxy->upstream;
    if (proxy->stage == PROXY_DIALING)
        dial(proxy);
    if (proxy->stage == PROXY_DIALING)
        return;

    stream_check_error(upstream);
    stream_flush(upstream);
    stream_flush(client);
    relay_both_ways(proxy);
    if (client->error == ENOMEM || upstream->error == ENOMEM) { /* No peer is to blame for that. */
        channel_cut_for_lack_of_memory(channel);
        return;
    }
    pass_on_ends(proxy);
    close_if_over(proxy);
    if (can_relay(client, upstream) || can_relay(upstream, client))
        channel_wake(channel);
}

/* ---- Ending ---- */

static enum wait waits_for(const struct channel *channel)
{
    const struct proxy_channel *proxy = proxy_channel_of(channel);
    if (proxy->stage == PROXY_DIALING)
        return WAIT_CONNECT;
    if (stream_has_output(&channel->client) || stream_has_output(&proxy->upstream) ||
        channel->client.error || proxy->upstream.error)
        return WAIT_OUTPUT;
    if (proxy->stage == PROXY_FINISHING)
        return WAIT_UPSTREAM_END;
    return owes_reply(proxy) ? WAIT_REPLY : WAIT_SILENCE;
}

static void finish(struct channel *channel)
{
    struct proxy_channel *proxy = proxy_channel_of(channel);
    if (channel_has_refused(channel)) { /* A FIN would make half an upload look whole. */
        channel_close(channel, LULL_CLOSED_BY_DRAIN);
        return;
    }
    proxy->stage = PROXY_FINISHING;
    channel->refusing = true;
    stream_end_output(&proxy->upstream);
    channel_wake(channel);
}

static void on_end(struct channel *channel)
{
    upstream_release(proxy_channel_of(channel)->dialer.upstream, UPSTREAM_FOR_CHANNEL);
}

static const char *upstream_name(const struct channel *channel)
{
    const struct upstream *upstream = proxy_channel_of(channel)->dialer.upstream;
    return upstream ? upstream_text(upstream) : NULL;
}

/* ---- Moving ---- */

static int save(struct channel *channel, struct saved_channel *saved, struct buffer *state)
{
    const struct proxy_channel *proxy = proxy_channel_of(channel);
    if (proxy->stage == PROXY_DIALING)
        return -EAGAIN;
    saved->replies_owed = proxy->client_spoke_last;
    saved->exchanged = proxy->exchanged;
    record_put_text(state, upstream_text(proxy->dialer.upstream));
    return 0;
}

static int restore(struct channel *channel, const struct saved_channel *saved)
{
    struct proxy_channel *proxy = proxy_channel_of(channel);
    struct record state = {.rest = saved->state};
    char text[TARGET_TEXT_SIZE];
    record_get_text(&state, text, sizeof text);
    if (state.failed || saved->input.size > 0 ||
        (saved->phase == CHANNEL_OPEN && saved->stream_count != 2))
        return -EBADMSG;
    proxy->dialer.upstream =
        upstreams_take(channel->service_worker->service, text, UPSTREAM_FOR_CHANNEL);
    if (!proxy->dialer.upstream)
        return -ENOMEM;

    attach_upstream_side(proxy);
    proxy->stage = PROXY_RELAYING;
    proxy->client_spoke_last = saved->replies_owed > 0;
    proxy->exchanged = saved->exchanged;
    drain_with_upstream(proxy); /* The upstream may have been drained while this was on its way. */
    return 0;
}

const struct kind proxy_channel_ops = {
    .descriptors = 2,
    .channel_size = channel_size,
    .can_move = can_move,
    .start = upstreams_start,
    .prepare = upstreams_prepare,
    .commit = upstreams_commit,
    .shrink = upstreams_shrink,
    .add_upstreams = upstreams_add_rows,
    .on_worker_sync = on_worker_sync,
    .open = open_channel,
    .pump = pump,
    .waits_for = waits_for,
    .finish = finish,
    .on_end = on_end,
    .upstream_name = upstream_name,
    .save = save,
    .restore = restore,
};
