/* `shutdown.spread`: each channel's own moment in a drain. */
#include "fake_proxy.h"

enum {
    SPREAD_MS = 2000,
    SILENCE_MS = QUIET_PERIOD_MS,
    GUESS_LAST_CALL_MS = TIMEOUT_MS * 4 / 5,
    MIDDLE = 32768,
    LAST = UINT16_MAX,
};

#define GET "GET / HTTP/1.1\r\n\r\n"
#define STATUS "HTTP/1.1 204 No Content\r\n"

static void connect_client(enum protocol protocol, uint16_t place)
{
    the.spread_ms = SPREAD_MS;
    accept_proxied_client(protocol, &fake_transport, &fake_transport);
    the.channel->spread_place = place;
    client_sends(GET);
    upstream_sends(STATUS "\r\n");
}

TEST(a_channel_that_was_already_silent_closes_at_its_place)
{
    connect_client(PROTOCOL_HTTP, MIDDLE);
    pass_time(AN_HOUR_MS);
    begin_drain();
    assert_after(SPREAD_MS / 2, the.client->got_fin);
}

TEST(for_one_that_was_not_the_spread_begins_after_the_silence)
{
    connect_client(PROTOCOL_HTTP, MIDDLE);
    begin_stop();
    assert_after(SILENCE_MS + SPREAD_MS / 2, the.client->got_fin);
}

TEST(the_goodbye_waits_for_its_place_too)
{
    connect_client(PROTOCOL_HTTP, MIDDLE);
    begin_drain();
    pass_time(SPREAD_MS / 2 - 1);
    client_sends(GET);
    upstream_sends(STATUS "\r\n");
    pass_time(1);
    client_sends(GET);
    upstream_sends(STATUS "\r\n");
    assert_got(the.client, STATUS "\r\n" STATUS "\r\n" STATUS "Connection: close\r\n\r\n");
}

TEST(applying_the_drain_again_puts_nothing_off)
{
    connect_client(PROTOCOL_HTTP, MIDDLE);
    begin_drain();
    uint64_t close_from_ms = the.channel->close_from_ms;
    pass_time(500);
    client_sends(GET);
    apply_drains();
    assert_int_equal(the.channel->close_from_ms, close_from_ms);
}

TEST(a_second_drain_with_no_spread_ends_the_wait)
{
    connect_client(PROTOCOL_HTTP, LAST);
    pass_time(AN_HOUR_MS);
    begin_drain();
    the.spread_ms = 0;
    begin_stop();
    assert_true(the.client->got_fin);
}

TEST(a_spread_that_is_too_long_is_squeezed_in_before_last_call)
{
    connect_client(PROTOCOL_HTTP, MIDDLE);
    pass_time(AN_HOUR_MS);
    the.spread_ms = AN_HOUR_MS;
    begin_drain();
    assert_after(TIMEOUT_MS / 4, the.client->got_fin);
}

TEST(guesses_are_spread_after_last_call_over_at_most_half_of_what_is_left)
{
    connect_client(PROTOCOL_NONE, LAST);
    begin_drain();
    assert_after((GUESS_LAST_CALL_MS + TIMEOUT_MS) / 2 - 1, proxy.upstream->got_fin);
}

TEST(a_one_way_client_keeps_the_time_for_its_second_silence)
{
    the.config.expects_reply = false;
    the.config.silence_ms = 5000;
    connect_client(PROTOCOL_NONE, LAST);
    the.spread_ms = AN_HOUR_MS;
    begin_drain();
    pass_time(TIMEOUT_MS - 1000);
    assert_true(proxy.upstream->got_fin);
}

TEST(places_are_even_however_many_are_drawn)
{
    enum { PARTS = 10 };
    connect_client(PROTOCOL_HTTP, 0);
    begin_drain();
    for (unsigned count = 20; count <= 2000; count *= 10) {
        unsigned in_part[PARTS] = {0};
        for (unsigned i = 0; i < count; i++) {
            the.channel->spread_place = 0;
            settle_restart(the.channel);
            uint64_t delay_ms = the.channel->goodbye_ms - fake_now_ms;
            assert_in_range(delay_ms, 0, SPREAD_MS - 1);
            in_part[delay_ms * PARTS / SPREAD_MS]++;
        }
        for (unsigned part = 0; part < PARTS; part++)
            assert_in_range(in_part[part], count * 9 / 10 / PARTS, count * 11 / 10 / PARTS + 1);
    }
}

TEST_MAIN(SCENARIO(a_channel_that_was_already_silent_closes_at_its_place),
          SCENARIO(for_one_that_was_not_the_spread_begins_after_the_silence),
          SCENARIO(the_goodbye_waits_for_its_place_too),
          SCENARIO(applying_the_drain_again_puts_nothing_off),
          SCENARIO(a_second_drain_with_no_spread_ends_the_wait),
          SCENARIO(a_spread_that_is_too_long_is_squeezed_in_before_last_call),
          SCENARIO(guesses_are_spread_after_last_call_over_at_most_half_of_what_is_left),
          SCENARIO(a_one_way_client_keeps_the_time_for_its_second_silence),
          SCENARIO(places_are_even_however_many_are_drawn))
