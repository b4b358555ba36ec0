#include "proxy/proxy.h"

#include <errno.h>
#include <stdlib.h>

#include "channel/settle.h"
#include "proxy/attach.h"
#include "proxy/detach.h"
#include "proxy/health.h"
#include "proxy/upstream.h"

enum { SILENCE_MIN_MS = 500 }; /* With no tracker, it is the only sign that work has ended. */

static enum protocol protocol_of(const struct channel *channel)
{
    return (enum protocol)proxy_channel_settings(channel)->protocol;
}

/* ---- Draining ---- */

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

/* Returns whether it has counted the channel just now. */
static bool count_if_not_followed(struct proxy_channel *proxy)
{
    struct channel *channel = &proxy->base;
    if (!proxy->started || relay_is_followed(&proxy->relay) || proxy->counted_not_followed ||
        protocol_of(channel) == PROTOCOL_NONE)
        return false;
    proxy->counted_not_followed = true;
    channel_count(channel, COUNTER_NOT_FOLLOWED);
    return true;
}

static void restart_drains(struct proxy_channel *proxy)
{
    settle_restart(&proxy->base);
    detach_follow_upstream(proxy);
}

static void on_tracker_lost(struct proxy_channel *proxy)
{
    struct channel *channel = &proxy->base;
    struct service *service = channel_service(channel);
    char peer[ENDPOINT_TEXT_SIZE];
    restart_drains(proxy);
    if (count_if_not_followed(proxy) &&
        !atomic_exchange(&pool_of(service)->warned_not_followed, true))
        log_warning(
            "%s: cannot follow the connection from %s: it is encrypted, or a peer does not speak "
            "the service's protocol%s. Such connections are relayed as they are, and a drain can "
            "only "
            "guess when they have finished. Later ones are only counted, in channels_not_followed",
            service->name, endpoint_format(&channel->peer, peer),
            protocol_of(channel) == PROTOCOL_POSTGRESQL
                ? " (libpq uses TLS if it can: set tls, or give it sslmode=disable)"
                : "");
}

/* ---- The service ---- */

static int start(struct service *service)
{
    int result = upstreams_start(service);
    return result < 0 ? result : health_init(pool_of(service));
}

static void on_worker_sync(struct service_worker *service_worker)
{
    if (service_worker->worker->index == 0)
        health_sync(service_worker);
    LIST_EACH (at, &service_worker->channels) {
        struct proxy_channel *proxy = proxy_channel_of(channel_of_link(at));
        count_if_not_followed(proxy); /* A reload may have set `protocol`. */
        detach_follow_upstream(proxy);
    }
}

static const char *signature(const struct service_config *config, char text[SERVICE_SIGNATURE_SIZE])
{
    (void)config;
    return memcpy(text, PROXY_SIGNATURE, sizeof PROXY_SIGNATURE);
}

/* ---- A channel ---- */

static size_t channel_size(const struct service_config *config)
{
    (void)config;
    return sizeof(struct proxy_channel);
}

static int keep_destination(struct proxy_channel *proxy, const union endpoint *destination)
{
    if (!(proxy->destination = malloc(sizeof *destination)))
        return -ENOMEM;
    *proxy->destination = *destination;
    return 0;
}

static void open_channel(struct channel *channel, const union endpoint *destination)
{
    struct proxy_channel *proxy = proxy_channel_of(channel);
    proxy->started = true;
    if (tracking_start(&proxy->relay.tracking, protocol_of(channel)) < 0 ||
        (destination && keep_destination(proxy, destination) < 0) ||
        attach_begin(proxy, channel_now_ms(channel)) < 0)
        channel_cut_for_lack_of_memory(channel);
}

static void pump(struct channel *channel)
{
    struct proxy_channel *proxy = proxy_channel_of(channel);
    count_if_not_followed(proxy); /* It may have come from a process that had no `protocol`. */
    if (proxy->link != LINK_ATTACHED) {
        attach_pump(proxy);
        detach_follow_upstream(proxy); /* It may have been drained while this was connecting. */
    }
    if (proxy->link != LINK_ATTACHED)
        return;
    attach_check_keepalive(proxy, false);
    bool was_followed = relay_is_followed(&proxy->relay);
    relay_pump(&proxy->relay, channel);
    if (was_followed && !relay_is_followed(&proxy->relay))
        on_tracker_lost(proxy);
    detach_if_due(proxy);
}

static enum wait waits_for(const struct channel *channel)
{
    const struct proxy_channel *proxy = proxy_channel_of(channel);
    switch (proxy->link) {
    case LINK_ATTACHED:
        return relay_waits_for(&proxy->relay, channel);
    case LINK_DETACHED:
        if (buffer_size(&channel->input) > 0)
            return WAIT_CONNECT;
        return stream_has_output(&channel->client) ? WAIT_OUTPUT : WAIT_SILENCE;
    case LINK_HELD:
        return WAIT_UPSTREAM;
    default:
        return WAIT_CONNECT;
    }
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
           "had only paused is lost. silence does not apply to them. To wait longer, raise "
           "shutdown.timeout. To "
           "wait less, set an earlier last_call";
}

static void finish(struct channel *channel)
{
    struct proxy_channel *proxy = proxy_channel_of(channel);
    if (proxy->link == LINK_ATTACHED)
        relay_finish(&proxy->relay, channel);
    else
        channel_close(channel, LULL_CLOSED_BY_DRAIN);
}

static void on_end(struct channel *channel)
{
    relay_on_end(&proxy_channel_of(channel)->relay, channel);
    attach_free(proxy_channel_of(channel));
}

static const char *upstream_name(const struct channel *channel)
{
    const struct upstream *upstream = proxy_channel_of(channel)->lease.upstream;
    return upstream ? upstream_text(upstream) : NULL;
}

/* ---- Handing over ---- */

/*
 * One that is being detached moves afterwards, or a `drain --wait` in this process would end while
 * the upstream was still in use. One that was turned away stays, to be counted as that.
 */
static bool is_busy(const struct proxy_channel *proxy)
{
    const struct channel *channel = &proxy->base;
    if (proxy->link == LINK_ATTACHED)
        return (proxy->relay.detaching && channel->phase == CHANNEL_OPEN) ||
               buffer_size(&channel->input) > 0;
    return proxy->link >= LINK_CONNECTING || channel->found_no_upstream;
}

static int save(struct channel *channel, struct buffer *fields)
{
    struct proxy_channel *proxy = proxy_channel_of(channel);
    if (is_busy(proxy))
        return -EAGAIN;
    attach_check_keepalive(proxy, true);
    if (proxy->link == LINK_ATTACHED)
        field_put_text(fields, TAG_UPSTREAM_ADDRESS, upstream_text(proxy->lease.upstream));
    field_put_number(fields, TAG_WITHOUT_UPSTREAM, proxy->link);
    if (proxy->seeking) {
        field_put_number(fields, TAG_HELD_SINCE_MS, proxy->seeking->since_ms);
        field_put_number(fields, TAG_HOLD_PAUSED_MS,
                         pool_of(channel_service(channel))->hold_paused_ms);
    }
    if (proxy->destination) {
        size_t begun = field_begin(fields, TAG_DESTINATION);
        endpoint_put(fields, proxy->destination);
        field_end(fields, begun);
    }
    field_put_number(fields, TAG_WAS_DETACHED, proxy->was_detached);
    field_put_number(fields, TAG_COUNTED_NOT_FOLLOWED, proxy->counted_not_followed);
    tracking_save(&proxy->relay.tracking, fields);
    return 0;
}

/* A channel that is closing has outlived its outbound connection, and comes without one. */
static int restore_attached(struct proxy_channel *proxy, struct record fields)
{
    struct channel *channel = &proxy->base;
    char text[TARGET_TEXT_SIZE];
    field_get_text(&fields, TAG_UPSTREAM_ADDRESS, text, sizeof text);
    if (fields.failed || !text[0] || buffer_size(&channel->input) > 0)
        return -EBADMSG;
    if (!upstreams_take(channel_service(channel), text, &proxy->lease))
        return -ENOMEM;
    return channel->phase == CHANNEL_OPEN ? attach_add_outbound(proxy) : 0;
}

/* It joins the queue when its job first runs. */
static int restore_held(struct proxy_channel *proxy, struct record fields)
{
    struct pool *pool = pool_of(channel_service(&proxy->base));
    uint64_t now_ms = channel_now_ms(&proxy->base);
    uint64_t since_ms = field_get_number(&fields, TAG_HELD_SINCE_MS, INT64_MAX);
    uint64_t paused_ms = field_get_number(&fields, TAG_HOLD_PAUSED_MS, INT64_MAX);
    if (paused_ms > pool->hold_paused_ms)
        pool->hold_paused_ms = MIN(paused_ms, now_ms);
    int result = fields.failed ? -EBADMSG : attach_begin(proxy, MIN(since_ms, now_ms));
    proxy->link = LINK_HELD;
    return result;
}

static int restore_parts(struct proxy_channel *proxy, struct record fields)
{
    proxy->link = (enum link)field_get_number(&fields, TAG_WITHOUT_UPSTREAM, LINK_DETACHED);
    proxy->was_detached = field_get_number(&fields, TAG_WAS_DETACHED, 1);
    proxy->counted_not_followed = field_get_number(&fields, TAG_COUNTED_NOT_FOLLOWED, 1);
    struct record saved = {.rest = field_get_bytes(&fields, TAG_DESTINATION)};
    bool has_destination = saved.rest.size > 0;
    union endpoint destination = endpoint_get(&saved);
    if (fields.failed || (has_destination && saved.failed) ||
        tracking_restore(&proxy->relay.tracking, fields) < 0)
        return -EBADMSG;
    if (has_destination && keep_destination(proxy, &destination) < 0)
        return -ENOMEM;
    if (proxy->link == LINK_ATTACHED)
        return restore_attached(proxy, fields);
    /* Without its tracker, a detached client would go on with none of its session. */
    if (proxy->was_detached && !tracking_can_detach(&proxy->relay.tracking))
        return -EBADMSG;
    return proxy->link == LINK_HELD ? restore_held(proxy, fields) : 0;
}

static int restore(struct channel *channel, struct record fields)
{
    struct proxy_channel *proxy = proxy_channel_of(channel);
    int result = restore_parts(proxy, fields);
    if (result < 0) {
        tracking_stop(&proxy->relay.tracking, NULL);
        attach_free(proxy);
        return result;
    }
    proxy->started = true;
    restart_drains(proxy); /* The upstream may have been drained while this was on its way. */
    return 0;
}

static const struct service_ops proxy_service_ops = {
    .descriptors = 2,
    .start = start,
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
    .tls_usage = proxy_tls_usage,
    .service_ops = &proxy_service_ops,
    .channel_ops = &proxy_channel_ops,
};
