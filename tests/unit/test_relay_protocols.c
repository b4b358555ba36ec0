/* The relay with the real trackers. What each tracker does by itself is in its own tests. */
#include "fake_proxy.h"

#include "player.h"

#include "protocol/websocket.h"

enum {
    SILENCE_MS = QUIET_PERIOD_MS,
    LAST_CALL_MS = TIMEOUT_MS / 2,
    GUESS_LAST_CALL_MS = TIMEOUT_MS * 4 / 5,
    LINGER_MS = 100,
    POLL_MS = 64,
};

#define GET "GET / HTTP/1.1\r\n\r\n"
#define HEADERS "HTTP/1.1 200 OK\r\nContent-Length: 2\r\n"
#define OK HEADERS "\r\nok"
#define LAST_OK HEADERS CLOSE_HEADER "\r\nok"
#define EVENTS "HTTP/1.1 200 OK\r\nContent-Type: text/event-stream\r\n"
#define SWITCHING "HTTP/1.1 101 Switching\r\nUpgrade: websocket\r\n\r\n"
#define QUERY "Q\0\0\0\6x\0"
#define READY(status) "Z\0\0\0\5" status

#define send_from(fake, literal) (peer_sends_bytes(fake, BYTES(literal)), run_jobs())

/* What the peer has got since the last of these. */
#define assert_next(fake, literal)                                                                 \
    do {                                                                                           \
        assert_bytes_equal(buffer_bytes(&(fake)->got), BYTES(literal));                            \
        buffer_free(&(fake)->got);                                                                 \
    } while (0)

static void connect_client(enum protocol protocol)
{
    accept_proxied_client(protocol, &fake_transport, &fake_transport);
}

static void forget_what_was_got(void)
{
    buffer_free(&the.client->got);
    buffer_free(&proxy.upstream->got);
}

static void reach_last_call(void)
{
    the.config.last_call_ms = 0;
    begin_drain();
}

static void assert_closes_cleanly(void)
{
    assert_true(the.client->got_fin);
    pass_time(LINGER_MS);
    assert_ended(LULL_CLOSED_BY_DRAIN, FAKE_CLOSED);
    assert_int_equal(proxy.upstream->state, FAKE_CLOSED);
    assert_int_equal(counted(COUNTER_CLOSED_ON_GUESS), 0);
    assert_int_equal(counted(COUNTER_REQUESTS_UNANSWERED), 0);
}

/* ---- Closing after the goodbye ---- */

TEST(a_response_is_waited_for_however_long_and_the_channel_closes_right_after_it)
{
    connect_client(PROTOCOL_HTTP);
    client_sends(GET);
    begin_drain();
    pass_time(TIMEOUT_MS - 1000);
    assert_waiting_for("response");
    upstream_sends(OK);
    assert_got(the.client, LAST_OK);
    assert_closes_cleanly();
    assert_int_equal(counted(COUNTER_REQUESTS_ANSWERED), 1);
    assert_int_equal(counted(COUNTER_DURATION_MS), TIMEOUT_MS - 1000);
}

TEST(a_safe_point_with_no_goodbye_closes_after_silence)
{
    connect_client(PROTOCOL_HTTP);
    client_sends(GET);
    upstream_sends(OK);
    begin_drain();
    assert_after(SILENCE_MS, the.client->got_fin);
    assert_got(the.client, OK);
    assert_closes_cleanly();
}

TEST(a_channel_that_is_never_used_outlasts_last_call_and_closes_after_silence)
{
    connect_client(PROTOCOL_HTTP);
    reach_last_call();
    assert_after(SILENCE_MS, the.client->got_fin);
    assert_closes_cleanly();
}

TEST(a_request_that_is_cut_is_counted_as_unanswered)
{
    connect_client(PROTOCOL_HTTP);
    client_sends(GET GET);
    begin_drain();
    assert_after(TIMEOUT_MS, has_ended());
    assert_true(logged("waiting_for=2_responses"));
    assert_int_equal(counted(COUNTER_REQUESTS_UNANSWERED), 2);
}

TEST(a_body_is_spliced_after_the_goodbye_and_still_ends_the_channel)
{
    static const char body[100000];
    connect_client(PROTOCOL_HTTP);
    client_sends(GET);
    begin_drain();
    upstream_sends("HTTP/1.1 200 OK\r\nContent-Length: 100000\r\n\r\n");
    forget_what_was_got();
    proxy.upstream->read_limit_bytes = 20000;
    peer_sends_bytes(proxy.upstream, (struct bytes){body, sizeof body});
    run_jobs();
    assert_int_equal(the.client->spliced_out_bytes, 80000);
    assert_int_equal(buffer_size(&the.client->got), sizeof body);
    assert_closes_cleanly();
}

TEST(an_event_stream_is_ended_at_last_call_on_a_guess)
{
    connect_client(PROTOCOL_HTTP);
    client_sends(GET);
    upstream_sends(EVENTS "Transfer-Encoding: chunked\r\n\r\n3\r\na\n\n\r\n");
    begin_drain();
    assert_after(LAST_CALL_MS, has_ended());
    assert_ended(LULL_CLOSED_BY_DRAIN, FAKE_CLOSED);
    assert_int_equal(counted(COUNTER_CLOSED_ON_GUESS), 1);
}

TEST(one_that_a_fin_would_make_look_whole_is_reset)
{
    connect_client(PROTOCOL_HTTP);
    client_sends(GET);
    upstream_sends(EVENTS "\r\na\n\n");
    reach_last_call();
    assert_ended(LULL_CLOSED_RESET, FAKE_RESET);
    assert_false(the.client->got_fin);
}

TEST(a_silent_websocket_waits_a_moment_for_the_upstreams_close)
{
    connect_client(PROTOCOL_HTTP);
    client_sends(GET);
    upstream_sends(SWITCHING);
    forget_what_was_got();
    begin_drain();
    pass_time(SILENCE_MS);
    assert_next(proxy.upstream, MASKED_CLOSE_1012);
    pass_time(WEBSOCKET_CLOSE_WAIT_MS - 1);
    assert_waiting_for("close_frame");
    pass_time(POLL_MS + 1);
    assert_next(the.client, CLOSE_1012);
    assert_closes_cleanly();
}

TEST(a_websocket_that_opens_after_last_call_has_no_gap_in_its_first_message)
{
    connect_client(PROTOCOL_HTTP);
    client_sends(GET);
    reach_last_call();
    upstream_sends(SWITCHING "\x81\2h");
    send_from(proxy.upstream, "i\x88\0");
    assert_next(the.client, SWITCHING "\x81\2hi" CLOSE_1012);
    assert_closes_cleanly();
}

TEST(a_websocket_whose_client_has_half_closed_is_still_told)
{
    connect_client(PROTOCOL_HTTP);
    client_sends(GET);
    upstream_sends(SWITCHING);
    peer_sends_fin(the.client);
    run_jobs();
    reach_last_call();
    pass_time(WEBSOCKET_CLOSE_WAIT_MS + POLL_MS);
    assert_next(the.client, SWITCHING CLOSE_1012);
    assert_closes_cleanly();
}

/* ---- Refusal ---- */

TEST(a_pipeline_is_refused_after_last_call_and_what_was_relayed_is_answered)
{
    connect_client(PROTOCOL_REDIS);
    client_sends("PING\r\nPI");
    reach_last_call();
    client_sends("NG\r\nPING\r\n");
    client_sends("PING\r\n");
    assert_got(proxy.upstream, "PING\r\nPING\r\n");
    assert_waiting_for("2_replies");
    upstream_sends("+PONG\r\n+PONG\r\n");
    assert_got(the.client, "+PONG\r\n+PONG\r\n");
    assert_closes_cleanly();
    assert_int_equal(counted(COUNTER_BYTES_REFUSED), 12);
}

/* ---- Input that waits ---- */

static void keep_a_query_waiting(void)
{
    connect_client(PROTOCOL_POSTGRESQL);
    send_from(the.client, "\0\0\0\x09\0\3\0\0\0");
    send_from(proxy.upstream, READY("I"));
    send_from(the.client, QUERY);
    forget_what_was_got();
    reach_last_call();
    send_from(the.client, QUERY);
    assert_next(proxy.upstream, "");
}

TEST(input_that_waits_is_relayed_in_order_once_it_is_known_to_be_in_a_transaction)
{
    keep_a_query_waiting();
    send_from(the.client, "Q\0\0\0\6y\0");
    assert_int_equal(buffer_size(&the.client->unread), sizeof QUERY - 1);
    send_from(proxy.upstream, READY("T"));
    assert_next(proxy.upstream, QUERY);
    send_from(proxy.upstream, READY("T"));
    assert_next(proxy.upstream, "Q\0\0\0\6y\0");
    send_from(proxy.upstream, READY("I"));
    assert_next(the.client, READY("T") READY("T") READY("I") FATAL_57P01);
    assert_closes_cleanly();
    assert_int_equal(counted(COUNTER_BYTES_REFUSED), 0);
}

TEST(otherwise_it_is_refused)
{
    keep_a_query_waiting();
    send_from(proxy.upstream, READY("I"));
    assert_next(proxy.upstream, TERMINATE);
    assert_closes_cleanly();
    assert_int_equal(counted(COUNTER_BYTES_REFUSED), sizeof QUERY - 1);
}

TEST(the_clients_fin_does_not_overtake_it)
{
    keep_a_query_waiting();
    peer_sends_fin(the.client);
    run_jobs();
    assert_false(proxy.upstream->got_fin);
    send_from(proxy.upstream, READY("T"));
    assert_next(proxy.upstream, QUERY);
    assert_true(proxy.upstream->got_fin);
}

TEST(the_upstream_is_kept_until_it_has_its_goodbye)
{
    keep_a_query_waiting();
    proxy.upstream->delays_acks = true;
    send_from(proxy.upstream, READY("I"));
    pass_time(1000);
    assert_waiting_for("output");
    assert_int_equal(proxy.upstream->state, FAKE_OPEN);
    peer_acknowledges(proxy.upstream, sizeof TERMINATE - 1);
    pass_time(POLL_MS);
    assert_closes_cleanly();
}

/* ---- Giving up in the middle of a drain ---- */

TEST(a_channel_that_is_given_up_falls_back_to_the_guess_and_its_later_last_call)
{
    connect_client(PROTOCOL_HTTP);
    begin_drain();
    pass_time(1000);
    client_sends("\x16\x03");
    upstream_sends("\x16\x03");
    assert_waiting_for("last_call");
    assert_after(GUESS_LAST_CALL_MS - 1000, proxy.upstream->got_fin);
    assert_got(proxy.upstream, "\x16\x03");
    assert_got(the.client, "\x16\x03");
    assert_true(logged("on a guess"));
}

TEST(giving_up_releases_the_input_that_was_waiting)
{
    keep_a_query_waiting();
    send_from(proxy.upstream, "?\0\0\0\4");
    assert_next(the.client, "?\0\0\0\4");
    assert_next(proxy.upstream, QUERY);
}

TEST(but_input_is_never_relayed_after_some_was_refused)
{
    connect_client(PROTOCOL_REDIS);
    client_sends("PING\r\n");
    reach_last_call();
    client_sends("SET k ");
    upstream_sends("?");
    client_sends("FLUSHALL\r\n");
    assert_got(proxy.upstream, "PING\r\n");
    assert_got(the.client, "?");
}

TEST_MAIN(SCENARIO(a_response_is_waited_for_however_long_and_the_channel_closes_right_after_it),
          SCENARIO(a_safe_point_with_no_goodbye_closes_after_silence),
          SCENARIO(a_channel_that_is_never_used_outlasts_last_call_and_closes_after_silence),
          SCENARIO(a_request_that_is_cut_is_counted_as_unanswered),
          SCENARIO(a_body_is_spliced_after_the_goodbye_and_still_ends_the_channel),
          SCENARIO(an_event_stream_is_ended_at_last_call_on_a_guess),
          SCENARIO(one_that_a_fin_would_make_look_whole_is_reset),
          SCENARIO(a_silent_websocket_waits_a_moment_for_the_upstreams_close),
          SCENARIO(a_websocket_that_opens_after_last_call_has_no_gap_in_its_first_message),
          SCENARIO(a_websocket_whose_client_has_half_closed_is_still_told),
          SCENARIO(a_pipeline_is_refused_after_last_call_and_what_was_relayed_is_answered),
          SCENARIO(input_that_waits_is_relayed_in_order_once_it_is_known_to_be_in_a_transaction),
          SCENARIO(otherwise_it_is_refused), SCENARIO(the_clients_fin_does_not_overtake_it),
          SCENARIO(the_upstream_is_kept_until_it_has_its_goodbye),
          SCENARIO(a_channel_that_is_given_up_falls_back_to_the_guess_and_its_later_last_call),
          SCENARIO(giving_up_releases_the_input_that_was_waiting),
          SCENARIO(but_input_is_never_relayed_after_some_was_refused))
