/*
 * A proxied channel on the fake worker: the real relay and the proxy's own drain times, with any
 * protocol, and an upstream that is a fake socket and is connected from the start.
 */
#pragma once

#include "fake_worker.h"

#include "proxy/proxy.h"
#include "proxy/relay.h"
#include "proxy/settings.h"

static struct {
    struct fake_socket *upstream;
    const struct transport_ops *transport;
    struct stream stream;
    struct relay relay;
    struct proxy_settings settings;
} proxy;

static inline size_t fake_proxy_size(const struct service_config *config)
{
    (void)config;
    return sizeof(struct channel);
}

static inline struct settle_times fake_proxy_times(const struct channel *channel,
                                                   const struct drain_params *drain)
{
    return proxy_default_times(channel, relay_is_followed(&proxy.relay), drain);
}

static inline void fake_proxy_open(struct channel *channel, const union endpoint *destination)
{
    (void)destination;
    channel->upstream = &proxy.stream;
    stream_init(&proxy.stream, channel_reactor(channel), &channel->job);
    assert_int_equal(stream_open(&proxy.stream, proxy.transport, proxy.upstream->fd), 0);
}

static inline void fake_proxy_pump(struct channel *channel)
{
    bool was_followed = relay_is_followed(&proxy.relay);
    relay_pump(&proxy.relay, channel);
    if (was_followed && !relay_is_followed(&proxy.relay))
        settle_restart(channel);
}

static inline enum wait fake_proxy_waits_for(const struct channel *channel)
{
    return relay_waits_for(&proxy.relay, channel);
}

static inline const char *fake_proxy_describe_wait(const struct channel *channel,
                                                   char text[WAIT_TEXT_SIZE])
{
    (void)channel;
    return relay_describe_wait(&proxy.relay, text);
}

static inline void fake_proxy_finish(struct channel *channel)
{
    relay_finish(&proxy.relay, channel);
}

static inline void fake_proxy_on_end(struct channel *channel)
{
    relay_on_end(&proxy.relay, channel);
    channel->upstream = NULL;
}

static inline void accept_proxied_client(enum protocol protocol,
                                         const struct transport_ops *of_client,
                                         const struct transport_ops *of_upstream)
{
    static const struct channel_ops handler = {.size = fake_proxy_size,
                                               .default_times = fake_proxy_times,
                                               .open = fake_proxy_open,
                                               .pump = fake_proxy_pump,
                                               .waits_for = fake_proxy_waits_for,
                                               .describe_wait = fake_proxy_describe_wait,
                                               .finish = fake_proxy_finish,
                                               .on_end = fake_proxy_on_end};
    memset(&proxy, 0, sizeof proxy);
    proxy.upstream = fake_socket_new();
    proxy.transport = of_upstream;
    proxy.settings.protocol = protocol;
    the.config.settings = &proxy.settings;
    assert_int_equal(tracking_start(&proxy.relay.tracking, protocol), 0);
    accept_client(&handler, of_client);
}

static inline void client_sends(const char *text)
{
    peer_sends(the.client, text);
    run_jobs();
}

static inline void upstream_sends(const char *text)
{
    peer_sends(proxy.upstream, text);
    run_jobs();
}
