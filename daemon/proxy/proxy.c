#include "proxy/proxy.h"

#include <errno.h>
#include <stdlib.h>
#include <string.h>

#include "channel/settle.h"
#include "protocol/proxy_header.h"
#include "proxy/health.h"
#include "proxy/relay.h"
#include "proxy/settings.h"
#include "proxy/upstream.h"

enum { SILENCE_MIN_MS = 500 }; /* With no tracker, it is the only sign that work has ended. */

struct proxy_channel {
    struct channel base;
    struct upstream *upstream; /* The one that it uses or is trying; NULL before the first. */
    struct outbound *outbound; /* May be NULL. Its stream is `base.upstream`. */
    struct upstreams_tried tried;
    struct relay relay;
    bool connected;
    bool started; /* `relay.tracking` has been started or restored. */
    bool counted_not_followed;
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

/* ---- Draining ---- */

static enum protocol protocol_of(const struct channel *channel)
{
    return (enum protocol)proxy_settings_of(channel_config(channel))->protocol;
}

/*
 * With no tracker, work that has paused looks like an idle client. So silence is only a guess,
 * unless the operator has vouched for it by setting `silence` or turning off `expects_reply`.
 * Beside `protocol`, `silence` vouches only for safe points.
 */
struct settle_times proxy_default_times(const struct channel *channel, bool followed,
                                        const struct drain_params *drain)
{
    if (followed)
        return settle_usual_times(channel, drain);
    const struct service_config *config = channel_config(channel);
    uint64_t silence_ms = MAX(drain->quiet_period_ms, SILENCE_MIN_MS);
    uint64_t timeout_ms = drain->timeout_ms;
    if (!config->expects_reply || (protocol_of(channel) == PROTOCOL_NONE &&
                                   settle_setting_applies(config->silence_ms, drain)))
        return (struct settle_times){.silence_ms = MIN(silence_ms, timeout_ms / 4),
                                     .last_call_ms = timeout_ms / 2};
    return (struct settle_times){.silence_ms = MIN(silence_ms, timeout_ms / 10),
                                 .last_call_ms = timeout_ms * 4 / 5,
                                 .is_guess = true};
}

static struct settle_times default_times(const struct channel *channel,
                                         const struct drain_params *drain)
{
    const struct proxy_channel *proxy = proxy_channel_of(channel);
    bool followed =
        proxy->started ? relay_is_followed(&proxy->relay) : protocol_of(channel) != PROTOCOL_NONE;
    return proxy_default_times(channel, followed, drain);
}

static void drain_with_upstream(struct proxy_channel *proxy)
{
    struct drain_params drain = upstream_drain(proxy->upstream);
    if (drain.start_ms)
        settle_drain_and_cut(&proxy->base, &drain);
}

static void restart_drains(struct proxy_channel *proxy)
{
    settle_restart(&proxy->base);
    drain_with_upstream(proxy);
}

/* Returns whether it has counted the channel just now. */
static bool count_if_not_followed(struct proxy_channel *proxy)
{
    struct channel *channel = &proxy->base;
    if (!proxy->started || relay_is_followed(&proxy->relay) || proxy->counted_not_followed ||
        protocol_of(channel) == PROTOCOL_NONE)
        return false;
    proxy->counted_not_followed = true;
    counters_add(&channel->service_worker->counters, COUNTER_NOT_FOLLOWED, 1);
    return true;
}

static void on_tracker_lost(struct proxy_channel *proxy)
{
    struct channel *channel = &proxy->base;
    char peer[ENDPOINT_TEXT_SIZE];
    restart_drains(proxy);
    if (count_if_not_followed(proxy) && upstreams_may_warn_not_followed(channel_service(channel)))
        log_warning(
            "%s: cannot follow the connection from %s: it is encrypted, or a peer does not speak "
            "the "
            "service's protocol%s. Such connections are relayed as they are, and a drain can only "
            "guess when they have finished. Later ones are only counted, in channels_not_followed",
            channel_service(channel)->name, endpoint_format(&channel->peer, peer),
            protocol_of(channel) == PROTOCOL_POSTGRESQL
                ? " (libpq uses TLS unless it is given sslmode=disable)"
                : "");
}

static void on_worker_sync(struct service_worker *service_worker)
{
    if (service_worker->worker->index == 0)
        health_sync(service_worker);
    LIST_EACH (at, &service_worker->channels) {
        struct proxy_channel *proxy = proxy_channel_of(channel_of_link(at));
        count_if_not_followed(proxy); /* A reload may have set `protocol`. */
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

static void open_channel(struct channel *channel, const union endpoint *destination)
{
    struct proxy_channel *proxy = proxy_channel_of(channel);
    int64_t version = proxy_settings_of(channel_config(channel))->send_proxy_protocol;
    proxy->started = true;
    if (tracking_start(&proxy->relay.tracking, protocol_of(channel)) < 0 || !add_outbound(proxy))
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
    count_if_not_followed(proxy); /* It may have come from a process that had no `protocol`. */
    if (!proxy->connected)
        connect_upstream(proxy);
    if (!proxy->connected)
        return;
    bool was_followed = relay_is_followed(&proxy->relay);
    relay_pump(&proxy->relay, channel);
    if (was_followed && !relay_is_followed(&proxy->relay))
        on_tracker_lost(proxy);
}

static enum wait waits_for(const struct channel *channel)
{
    const struct proxy_channel *proxy = proxy_channel_of(channel);
    return proxy->connected ? relay_waits_for(&proxy->relay, channel) : WAIT_CONNECT;
}

static const char *describe_wait(const struct channel *channel, char text[WAIT_TEXT_SIZE])
{
    return relay_describe_wait(&proxy_channel_of(channel)->relay, text);
}

static const char *advise_on_guess(const struct channel *channel)
{
    if (protocol_of(channel) == PROTOCOL_NONE)
        return NULL;
    return "they could not be followed, or are older than the protocol setting, so any work that "
           "had only paused "
           "is lost. silence does not apply to them. To wait longer, raise shutdown.timeout. To "
           "wait less, set an earlier last_call";
}

static void finish(struct channel *channel)
{
    relay_finish(&proxy_channel_of(channel)->relay, channel);
}

static void on_end(struct channel *channel)
{
    struct proxy_channel *proxy = proxy_channel_of(channel);
    relay_on_end(&proxy->relay, channel);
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
    field_put_number(fields, TAG_COUNTED_NOT_FOLLOWED, proxy->counted_not_followed);
    tracking_save(&proxy->relay.tracking, fields);
    return 0;
}

/* A channel that is closing has outlived its outbound connection, and comes without one. */
static int restore(struct channel *channel, struct record fields)
{
    struct proxy_channel *proxy = proxy_channel_of(channel);
    char text[TARGET_TEXT_SIZE];
    field_get_text(&fields, TAG_UPSTREAM_ADDRESS, text, sizeof text);
    proxy->counted_not_followed = field_get_number(&fields, TAG_COUNTED_NOT_FOLLOWED, 1);
    if (fields.failed || !text[0] || buffer_size(&channel->input) > 0 ||
        tracking_restore(&proxy->relay.tracking, fields) < 0)
        return -EBADMSG;

    struct upstream *upstream =
        upstreams_take(channel_service(channel), text, UPSTREAM_FOR_CHANNEL);
    if (!upstream || (channel->phase == CHANNEL_OPEN && !add_outbound(proxy))) {
        upstream_release(upstream, UPSTREAM_FOR_CHANNEL);
        tracking_stop(&proxy->relay.tracking, NULL);
        return -ENOMEM;
    }
    proxy->upstream = upstream;
    proxy->connected = proxy->started = true;
    restart_drains(proxy); /* The upstream may have been drained while this was on its way. */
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
    .describe_wait = describe_wait,
    .advise_on_guess = advise_on_guess,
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
