/* What a channel does when its upstream is drained. */
#include "fake_worker.h"

#include "proxy/attach.h"
#include "proxy/detach.h"
#include "proxy/proxy.h"

#define GET "GET / HTTP/1.1\r\n\r\n"
#define HEADERS "HTTP/1.1 200 OK\r\nContent-Length: 2\r\n\r\n"

static struct pool pool = {.lock = PTHREAD_MUTEX_INITIALIZER};
static struct upstream upstream;
static struct fake_socket *backend;
static struct proxy_settings settings = {.protocol = PROTOCOL_HTTP};

/* As the proxy's, but the channel has its upstream from the start. */
static void open_attached(struct channel *channel, const union endpoint *destination)
{
    (void)destination;
    struct proxy_channel *proxy = proxy_channel_of(channel);
    proxy->started = true;
    proxy->lease.upstream = &upstream;
    assert_int_equal(tracking_start(&proxy->relay.tracking, PROTOCOL_HTTP), 0);
    assert_int_equal(attach_add_outbound(proxy), 0);
    assert_int_equal(stream_open(channel->upstream, &fake_transport, backend->fd), 0);
}

static void send_from(struct fake_socket *peer, const char *text)
{
    peer_sends(peer, text);
    run_jobs();
}

static void begin_request(void)
{
    static struct channel_ops ops;
    ops = *proxy_handler.channel_ops;
    ops.open = open_attached;
    upstream = (struct upstream){.pool = &pool, .channels = 1, .listed = true};
    backend = fake_socket_new();
    the.config.settings = &settings;
    the.service.state = &pool;
    accept_client(&ops, &fake_transport);
    send_from(the.client, GET);
}

static void drain_upstream(void)
{
    upstream.drain = (struct drain_params){fake_now_ms, QUIET_PERIOD_MS, TIMEOUT_MS, 0};
    detach_follow_upstream(proxy_channel_of(the.channel));
    run_jobs();
}

TEST(the_upstream_is_let_go_after_the_response_and_the_client_stays)
{
    begin_request();
    drain_upstream();
    assert_int_equal(upstream.channels, 1);
    send_from(backend, HEADERS "ok");
    assert_int_equal(upstream.channels, 0);
    assert_true(backend->got_fin);
    pass_time(AN_HOUR_MS);
    assert_false(has_ended() || the.client->got_fin);
    assert_int_equal(counted(COUNTER_DETACHED), 1);
}

TEST(a_request_that_outlasts_the_drain_is_cut)
{
    begin_request();
    drain_upstream();
    assert_after(TIMEOUT_MS, has_ended());
    assert_int_equal(counted(COUNTER_CUT), 1);
}

TEST(so_is_one_that_idle_timeout_ends_meanwhile)
{
    the.config.idle_timeout_ms = 1000;
    begin_request();
    drain_upstream();
    assert_after(1000, has_ended());
    assert_int_equal(counted(COUNTER_CUT), 1);
}

TEST(so_is_a_closing_channel_whose_client_does_not_read)
{
    begin_request();
    the.client->delays_acks = true;
    send_from(backend, HEADERS "ok");
    peer_sends_fin(backend);
    peer_sends_fin(the.client);
    run_jobs();
    assert_int_equal(the.channel->phase, CHANNEL_CLOSING);
    drain_upstream();
    assert_after(TIMEOUT_MS, has_ended());
    assert_int_equal(counted(COUNTER_CUT), 1);
}

TEST(a_client_whose_next_request_was_thrown_away_is_not_detached)
{
    begin_request();
    drain_upstream();
    send_from(the.client, GET);
    backend->read_limit_bytes = 8;
    peer_sends(backend, HEADERS "ok");
    peer_resets(backend);
    run_jobs();
    assert_int_equal(counted(COUNTER_DETACHED), 0);
    pass_time(QUIET_PERIOD_MS);
    assert_true(has_ended());
    assert_int_equal(counted(COUNTER_BYTES_REFUSED), strlen(GET));
}

TEST_MAIN(SCENARIO(the_upstream_is_let_go_after_the_response_and_the_client_stays),
          SCENARIO(a_request_that_outlasts_the_drain_is_cut),
          SCENARIO(so_is_one_that_idle_timeout_ends_meanwhile),
          SCENARIO(so_is_a_closing_channel_whose_client_does_not_read),
          SCENARIO(a_client_whose_next_request_was_thrown_away_is_not_detached))
