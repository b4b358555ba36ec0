#include "proxy/proxy.h"

#include <errno.h>
#include <stdlib.h>
#include <string.h>

#include "channel/settle.h"
#include "protocol/last_speaker.h"
#include "protocol/proxy_header.h"
#include "proxy/health.h"
#include "proxy/relay.h"
#include "proxy/settings.h"
#include "proxy/upstream.h"

enum { SILENCE_MIN_MS = 500 }; /* Silence is the proxy's only sign that work has ended. */

struct proxy_channel {
    struct channel base;
    struct upstream *upstream; /* The one that it uses or is trying; NULL before the first. */
    struct outbound *outbound; /* May be NULL. Its stream is `base.upstream`. */
    struct upstreams_tried tried;
    struct relay relay;
    bool connected;
    uint64_t tracker_state[];
};

static const struct tracker *const tracker = &last_speaker_tracker;

static struct proxy_channel *proxy_channel_of(const struct channel *channel)
{
    return CONTAINER_OF(channel, struct proxy_channel, base);
}

static size_t channel_size(const struct service_config *config)
{
    (void)config;
    return sizeof(struct proxy_channel) + tracker->state_size;
}

/* ---- Draining ---- */

/*
 * To the proxy, work that has paused looks like an idle client. So silence is only a guess, unless
 * the operator has vouched for it by setting `silence` or turning off `expects_reply`.
 */
static struct settle_times default_times(const struct service_config *config,
                                         const struct drain_params *drain)
{
    uint64_t silence_ms = MAX(drain->quiet_period_ms, SILENCE_MIN_MS);
    uint64_t timeout_ms = drain->timeout_ms;
    if (!config->expects_reply || settle_setting_applies(config->silence_ms, drain))
        return (struct settle_times){MIN(silence_ms, timeout_ms / 4), timeout_ms / 2, false};
    return (struct settle_times){MIN(silence_ms, timeout_ms / 10), timeout_ms * 4 / 5, true};
}

static void drain_with_upstream(struct proxy_channel *proxy)
{
    struct drain_params drain = upstream_drain(proxy->upstream);
    if (drain.start_ms)
        settle_drain_and_cut(&proxy->base, &drain);
}

static void on_worker_sync(struct service_worker *service_worker)
{
    if (service_worker->worker->index == 0)
        health_sync(service_worker);
    LIST_EACH (at, &service_worker->channels) {
        struct proxy_channel *proxy = proxy_channel_of(channel_of_link(at));
        if (proxy->connected)
            drain_with_upstream(proxy);
    }
}

/* ---- Connecting ---- */

static bool add_outbound(struct proxy_channel *proxy)
{
    if (!(proxy->outbound = malloc(sizeof *proxy->outbound)))
        return false;
    outbound_init(proxy->outbound, channel_reactor(&proxy->base), &proxy->base.job);
    proxy->base.upstream = &proxy->outbound->stream;
    return true;
}

static void queue_proxy_header(struct channel *channel, enum proxy_protocol version,
                               const union endpoint *destination)
{
    union endpoint own;
    if (!destination && stream_local_address(&channel->client, &own) == 0)
        destination = &own;
    if (destination)
        proxy_header_write(version, &channel->peer, destination, &channel->upstream->output);
    if (!destination || channel->upstream->output.failed) {
        channel_warn(channel, "its PROXY header could not be made");
        channel_abort(channel, LULL_CLOSED_CUT);
    }
}

static void init_relay(struct proxy_channel *proxy)
{
    proxy->relay = (struct relay){.tracker = tracker, .tracker_state = proxy->tracker_state};
}

static void open_channel(struct channel *channel, const union endpoint *destination)
{
    struct proxy_channel *proxy = proxy_channel_of(channel);
    int64_t version = proxy_settings_of(channel_config(channel))->send_proxy_protocol;
    init_relay(proxy);
    if (!add_outbound(proxy))
        channel_cut_for_lack_of_memory(channel);
    else if (version != PROXY_PROTOCOL_NONE)
        queue_proxy_header(channel, (enum proxy_protocol)version, destination);
}

/* Moves on to the best upstream that has not been tried. With none left, resets the client. */
static bool choose_upstream(struct proxy_channel *proxy)
{
    struct channel *channel = &proxy->base;
    struct service *service = channel_service(channel);
    proxy->upstream = upstreams_choose(service, &channel->peer, proxy->upstream, &proxy->tried);
    proxy->outbound->eager =
        stream_has_output(channel->upstream) || stream_unread_bytes(&channel->client) > 0;
    if (proxy->upstream)
        return true;

    char peer[ENDPOINT_TEXT_SIZE];
    log_warning("%s: no upstream could be reached for %s", service->name,
                endpoint_format(&channel->peer, peer));
    channel->found_no_upstream = true;
    channel_abort(channel, LULL_CLOSED_RESET);
    return false;
}

static void connect_upstream(struct proxy_channel *proxy)
{
    struct channel *channel = &proxy->base;
    if (!proxy->upstream && !choose_upstream(proxy))
        return;
    int result;
    do {
        result = upstream_connect(proxy->upstream, proxy->outbound, channel_config(channel),
                                  &channel->timer);
    } while (result < 0 && result != -EINPROGRESS && choose_upstream(proxy));
    if (result == 0) {
        proxy->connected = true;
        channel_forget_deadline(channel);
        drain_with_upstream(proxy);
    }
}

/* ---- Serving ---- */

static void pump(struct channel *channel)
{
    struct proxy_channel *proxy = proxy_channel_of(channel);
    if (!proxy->connected)
        connect_upstream(proxy);
    if (proxy->connected)
        relay_pump(&proxy->relay, channel);
}

static enum wait waits_for(const struct channel *channel)
{
    const struct proxy_channel *proxy = proxy_channel_of(channel);
    return proxy->connected ? relay_waits_for(&proxy->relay, channel) : WAIT_CONNECT;
}

static void finish(struct channel *channel)
{
    relay_finish(&proxy_channel_of(channel)->relay, channel);
}

static void on_end(struct channel *channel)
{
    struct proxy_channel *proxy = proxy_channel_of(channel);
    upstream_release(proxy->upstream, UPSTREAM_FOR_CHANNEL);
    channel->upstream = NULL;
    free(proxy->outbound);
}

static const char *upstream_name(const struct channel *channel)
{
    const struct upstream *upstream = proxy_channel_of(channel)->upstream;
    return upstream ? upstream_text(upstream) : NULL;
}

/* ---- Handing over ---- */

static const char *signature(const struct service_config *config, char text[SERVICE_SIGNATURE_SIZE])
{
    (void)config;
    return memcpy(text, PROXY_SIGNATURE, sizeof PROXY_SIGNATURE);
}

static int save(struct channel *channel, struct buffer *fields)
{
    const struct proxy_channel *proxy = proxy_channel_of(channel);
    if (!proxy->connected)
        return -EAGAIN;
    field_put_text(fields, TAG_UPSTREAM_ADDRESS, upstream_text(proxy->upstream));
    tracker->save(proxy->tracker_state, fields);
    return 0;
}

/* A channel that is closing has outlived its outbound connection, and comes without one. */
static int restore(struct channel *channel, struct record fields)
{
    struct proxy_channel *proxy = proxy_channel_of(channel);
    char text[TARGET_TEXT_SIZE];
    field_get_text(&fields, TAG_UPSTREAM_ADDRESS, text, sizeof text);
    tracker->restore(proxy->tracker_state, &fields);
    if (fields.failed || !text[0] || buffer_size(&channel->input) > 0)
        return -EBADMSG;

    struct upstream *upstream =
        upstreams_take(channel_service(channel), text, UPSTREAM_FOR_CHANNEL);
    if (!upstream || (channel->phase == CHANNEL_OPEN && !add_outbound(proxy))) {
        upstream_release(upstream, UPSTREAM_FOR_CHANNEL);
        return -ENOMEM;
    }
    proxy->upstream = upstream;
    proxy->connected = true;
    init_relay(proxy);
    drain_with_upstream(proxy); /* The upstream may have been drained while this was on its way. */
    return 0;
}

static const struct service_ops proxy_service_ops = {
    .descriptors = 2,
    .start = upstreams_start,
    .prepare = upstreams_prepare,
    .commit = upstreams_commit,
    .shrink = upstreams_shrink,
    .add_upstreams = upstreams_add_rows,
    .on_worker_sync = on_worker_sync,
    .signature = signature,
    .save = upstreams_save,
    .restore = upstreams_restore,
};

static const struct channel_ops proxy_channel_ops = {
    .size = channel_size,
    .default_times = default_times,
    .open = open_channel,
    .pump = pump,
    .waits_for = waits_for,
    .finish = finish,
    .on_end = on_end,
    .upstream_name = upstream_name,
    .save = save,
    .restore = restore,
};

const struct handler proxy_handler = {
    .name = "proxy",
    .settings = proxy_settings,
    .settings_size = sizeof(struct proxy_settings),
    .check = proxy_settings_check,
    .service_ops = &proxy_service_ops,
    .channel_ops = &proxy_channel_ops,
};
