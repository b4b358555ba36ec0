#include "proxy/detach.h"

#include "channel/settle.h"
#include "protocol/redis.h"
#include "proxy/attach.h"
#include "proxy/upstream.h"

static bool can_detach(const struct proxy_channel *proxy)
{
    const struct channel *channel = &proxy->base;
    const struct tracking *tracking = &proxy->relay.tracking;
    /* Input that was thrown away, as after the upstream broke, would leave a gap for the next. */
    if (!tracking_can_detach(tracking) || channel->refusing || channel_has_refused(channel) ||
        channel->client.output_ended || channel->upstream->output_ended)
        return false;
    /* Another Redis has other data, so its client can only wait for the same one. */
    return tracking->tracker != &redis_tracker ||
           (proxy_channel_settings(channel)->hold_timeout_ms > 0 &&
            upstream_is_the_only(proxy->lease.upstream));
}

void detach_follow_upstream(struct proxy_channel *proxy)
{
    struct channel *channel = &proxy->base;
    if (channel->phase == CHANNEL_ENDED || !proxy->lease.upstream || proxy->link != LINK_ATTACHED)
        return;
    struct drain_params drain = upstream_drain(proxy->lease.upstream);
    bool detaches = drain.start_ms && channel->phase == CHANNEL_OPEN && can_detach(proxy);
    if (detaches != proxy->relay.detaching)
        channel_wake(channel);
    channel->awaited = proxy->relay.detaching = detaches;
    if (drain.start_ms && !detaches) {
        /* A channel whose drain has begun finishes it here. */
        if (channel->move == CHANNEL_LEAVING)
            channel->move = CHANNEL_STAYS;
        settle_drain_and_cut(channel, &drain);
    }
}

static void detach(struct proxy_channel *proxy)
{
    struct channel *channel = &proxy->base;
    channel->client.last_io_ms = channel_last_io_ms(channel);
    attach_drop_upstream(proxy, true);
    proxy->link = LINK_DETACHED;
    proxy->was_detached = true;
    channel->awaited = proxy->relay.detaching = false;
    channel_count(channel, COUNTER_DETACHED);
    settle_restart(channel);
    channel_wake(channel);
}

void detach_if_due(struct proxy_channel *proxy)
{
    struct channel *channel = &proxy->base;
    if (proxy->relay.detaching)
        detach_follow_upstream(proxy); /* It may just have become a WebSocket, say. */
    if (!proxy->relay.detaching || channel->phase != CHANNEL_OPEN)
        return;
    struct drain_params drain = upstream_drain(proxy->lease.upstream);
    if (relay_is_ready_to_detach(&proxy->relay, channel))
        detach(proxy);
    else if (drain.start_ms && channel_has_reached(channel, drain.start_ms + drain.timeout_ms))
        settle_cut(channel);
}
