/* When a channel ends, in a drain and outside one. docs/drain.md gives the rules and the times. */
#include "fake_proxy.h"

enum {
    SILENCE_MS = QUIET_PERIOD_MS,
    LAST_CALL_MS = TIMEOUT_MS / 2,
    GUESS_SILENCE_MS = TIMEOUT_MS / 10,
    GUESS_LAST_CALL_MS = TIMEOUT_MS * 4 / 5,
    LINGER_MS = 100,
    DRAIN_POLL_MS = 64,
    IDLE_MS = 60000,
};

/* ---- A handler that does what the test says ---- */

static enum wait handler_wait;
static bool handler_reads;

static size_t size(const struct service_config *config)
{
    (void)config;
    return sizeof(struct channel);
}

static void on_open(struct channel *channel, const union endpoint *destination)
{
    (void)channel, (void)destination;
    handler_wait = WAIT_SILENCE;
    handler_reads = true;
}

static void pump(struct channel *channel)
{
    char room[64];
    stream_flush(&channel->client);
    while (handler_reads && stream_read(&channel->client, room, sizeof room) > 0)
        channel->handled_bytes = channel->client.received_bytes;
}

static enum wait waits_for(const struct channel *channel)
{
    return stream_has_output(&channel->client) ? WAIT_OUTPUT : handler_wait;
}

static void finish(struct channel *channel)
{
    channel_close(channel, LULL_CLOSED_BY_DRAIN);
}

static void on_end(struct channel *channel)
{
    (void)channel;
}

static void connect_client(void)
{
    static const struct channel_ops handler = {.size = size,
                                               .default_times = settle_usual_times,
                                               .open = on_open,
                                               .pump = pump,
                                               .waits_for = waits_for,
                                               .finish = finish,
                                               .on_end = on_end};
    accept_client(&handler, &fake_transport);
}

static void wake(void)
{
    channel_wake(the.channel);
    run_jobs();
}

static void handler_writes(const char *text)
{
    stream_write(&the.channel->client, text, strlen(text));
    wake();
}

static void handler_replies(const char *text)
{
    handler_wait = WAIT_SILENCE;
    handler_writes(text);
}

static void handler_closes(enum lull_reason reason)
{
    channel_close(the.channel, reason);
    run_jobs();
}

static void connect_proxied_client(void)
{
    accept_proxied_client(PROTOCOL_NONE, &fake_transport, &fake_transport);
    client_sends("request");
    upstream_sends("reply");
}

static void upstream_closes(void)
{
    peer_sends_fin(proxy.upstream);
    pass_time(LINGER_MS);
}

/* ---- Silence ---- */

TEST(outside_a_drain_silence_closes_nothing_and_sets_no_timer)
{
    connect_client();
    assert_null(the.loop.reactor.timers.least);
    pass_time(AN_HOUR_MS);
    wake();
    assert_int_equal(the.channel->phase, CHANNEL_OPEN);
}

TEST(a_channel_that_was_already_silent_closes_as_the_drain_begins)
{
    connect_client();
    pass_time(SILENCE_MS);
    begin_stop();
    assert_ended(LULL_CLOSED_BY_DRAIN, FAKE_CLOSED);
    assert_int_equal(counted(COUNTER_CLOSED_ON_SILENCE), 1);
    assert_int_equal(counted(COUNTER_CLOSED_ON_GUESS), 0);
}

TEST(each_byte_in_either_direction_starts_the_silence_again)
{
    connect_client();
    begin_drain();
    assert_waiting_for("silence");
    pass_time(SILENCE_MS - 1);
    client_sends("a");
    pass_time(SILENCE_MS - 1);
    handler_writes("b");
    assert_after(SILENCE_MS, the.client->got_fin);
}

TEST(a_client_that_arrives_during_a_drain_gets_the_whole_silence)
{
    begin_stop();
    pass_time(1000);
    connect_client();
    assert_after(SILENCE_MS, has_ended());
}

TEST(the_silence_is_at_most_a_quarter_of_the_timeout)
{
    connect_client();
    drain_service(QUIET_PERIOD_MS, 4000);
    assert_after(1000, has_ended());
}

TEST(a_service_may_set_a_longer_silence)
{
    the.config.silence_ms = 5000;
    connect_client();
    begin_drain();
    assert_after(5000, has_ended());
}

TEST(a_silence_that_is_longer_than_the_timeout_counts_as_not_set)
{
    the.config.silence_ms = TIMEOUT_MS + 1;
    connect_client();
    begin_drain();
    assert_after(SILENCE_MS, has_ended());
}

TEST(under_two_drains_the_earlier_times_hold)
{
    connect_client();
    handler_wait = WAIT_WORK;
    drain_service(100, 4000);
    begin_stop();
    assert_after(2000, the.channel->last_called);
    handler_replies("done");
    assert_after(100, has_ended());
}

TEST(input_that_no_poll_has_noticed_yet_is_not_silence)
{
    connect_client();
    begin_drain();
    pass_time(SILENCE_MS - 1);
    buffer_append(&the.client->unread, "a", 1);
    pass_time(1);
    assert_false(the.client->got_fin);

    client_sends("b");
    assert_after(SILENCE_MS, has_ended());
    assert_int_equal(counted(COUNTER_BYTES_REFUSED), 0);
}

TEST(nor_is_such_input_from_an_upstream)
{
    the.config.silence_ms = SILENCE_MS;
    connect_proxied_client();
    begin_drain();
    pass_time(SILENCE_MS - 1);
    buffer_append(&proxy.upstream->unread, "a", 1);
    pass_time(1);
    assert_false(proxy.upstream->got_fin);
}

TEST(a_deadline_counts_only_once_the_sockets_have_been_polled_after_it)
{
    connect_client();
    begin_drain();
    fake_now_ms += SILENCE_MS;
    channel_wake(the.channel);
    reactor_begin_jobs(&the.loop.reactor);
    assert_true(reactor_run_job(&the.loop.reactor));
    assert_false(the.client->got_fin);

    run_jobs();
    assert_true(the.client->got_fin);
}

TEST(a_one_way_client_is_sent_fin_and_is_read_until_it_falls_silent)
{
    the.config.expects_reply = false;
    connect_client();
    begin_drain();
    assert_after(SILENCE_MS, the.client->got_fin);
    pass_time(SILENCE_MS - 1);
    client_sends("late");
    assert_after(SILENCE_MS, has_ended());
    assert_int_equal(counted(COUNTER_BYTES_RECEIVED), 4);
    assert_int_equal(counted(COUNTER_BYTES_REFUSED), 0);
}

TEST(a_one_way_client_has_a_moment_to_answer_the_fin_even_with_a_silence_of_zero)
{
    the.config.expects_reply = false;
    the.config.silence_ms = 0;
    connect_client();
    begin_drain();
    assert_true(the.client->got_fin);
    assert_after(LINGER_MS, the.channel->fell_silent);
}

/* ---- What holds a channel open ---- */

TEST(a_reply_that_is_owed_holds_the_channel_past_last_call)
{
    connect_client();
    client_sends("request");
    handler_wait = WAIT_REPLY;
    begin_drain();
    pass_time(LAST_CALL_MS + SILENCE_MS);
    assert_waiting_for("reply");

    handler_replies("reply");
    assert_after(SILENCE_MS, has_ended());
    assert_got(the.client, "reply");
    assert_ended(LULL_CLOSED_BY_DRAIN, FAKE_CLOSED);
}

TEST(unacknowledged_output_holds_the_channel_and_the_silence_counts_from_its_arrival)
{
    connect_client();
    the.client->delays_acks = true;
    handler_writes("reply");
    begin_drain();
    pass_time(2 * SILENCE_MS);
    assert_waiting_for("output");
    assert_int_equal(the.channel->phase, CHANNEL_OPEN);

    peer_acknowledges(the.client, 5);
    pass_time(SILENCE_MS - 1);
    assert_false(the.client->got_fin);
    pass_time(DRAIN_POLL_MS + 1);
    assert_ended(LULL_CLOSED_BY_DRAIN, FAKE_CLOSED);
}

TEST(a_delayed_ack_does_not_lengthen_the_silence)
{
    connect_client();
    begin_drain();
    the.client->delays_acks = true;
    handler_writes("reply");
    pass_time(40);
    peer_acknowledges(the.client, 5);
    assert_after(SILENCE_MS - 40, the.client->got_fin);
}

/* ---- Last call ---- */

TEST(last_call_comes_at_half_the_timeout_and_covers_all_that_has_arrived)
{
    connect_client();
    client_sends("read");
    handler_reads = false;
    client_sends("unread");
    begin_drain();
    assert_after(LAST_CALL_MS, the.channel->last_called);
    client_sends("too late");
    assert_int_equal(the.channel->last_call_bytes, strlen("readunread"));
}

TEST(a_last_call_of_zero_comes_as_the_drain_begins)
{
    the.config.last_call_ms = 0;
    connect_client();
    begin_drain();
    assert_true(the.channel->last_called);
}

TEST(at_last_call_a_one_way_client_that_never_pauses_is_sent_fin)
{
    the.config.expects_reply = false;
    the.config.last_call_ms = 1000;
    connect_client();
    begin_drain();
    pass_time(900);
    client_sends("line");
    assert_after(100, the.client->got_fin);
    assert_int_equal(the.channel->phase, CHANNEL_OPEN);
}

static void never_export(struct channel *channel)
{
    (void)channel;
}

TEST(last_call_waits_half_the_timeout_for_a_channel_that_is_to_be_handed_over)
{
    the.config.last_call_ms = 0;
    serve_set_exporter(never_export);
    connect_client();
    the.channel->move = CHANNEL_LEAVING;
    begin_stop();
    assert_after(TIMEOUT_MS / 2, the.channel->last_called);
    assert_ended(LULL_CLOSED_BY_DRAIN, FAKE_CLOSED);
}

/* ---- The proxy's guess ---- */

TEST(the_proxy_closes_a_silent_channel_only_at_last_call_and_reports_a_guess)
{
    connect_proxied_client();
    begin_drain();
    assert_waiting_for("last_call");
    assert_after(GUESS_LAST_CALL_MS, proxy.upstream->got_fin);
    upstream_closes();
    assert_ended(LULL_CLOSED_BY_DRAIN, FAKE_CLOSED);
    assert_int_equal(counted(COUNTER_CLOSED_ON_GUESS), 1);
    assert_true(logged("test: closing connections on a guess"));
}

TEST(after_last_call_the_proxy_still_waits_for_a_reply_and_then_for_silence)
{
    connect_proxied_client();
    client_sends("slow request");
    begin_drain();
    pass_time(GUESS_LAST_CALL_MS + 500);
    assert_waiting_for("reply");
    upstream_sends("slow reply");
    assert_after(GUESS_SILENCE_MS, proxy.upstream->got_fin);
}

TEST(a_silence_that_the_service_sets_is_no_guess)
{
    the.config.silence_ms = 300;
    connect_proxied_client();
    begin_drain();
    assert_after(300, proxy.upstream->got_fin);
    upstream_closes();
    assert_int_equal(counted(COUNTER_CLOSED_ON_SILENCE), 1);
    assert_int_equal(counted(COUNTER_CLOSED_ON_GUESS), 0);
    assert_false(logged("guess"));
}

TEST(refused_input_counts_as_a_guess_even_if_the_client_then_leaves)
{
    connect_proxied_client();
    begin_drain();
    pass_time(GUESS_LAST_CALL_MS - 1);
    upstream_sends("more");
    pass_time(1);
    client_sends("refused");
    peer_resets(the.client);
    run_jobs();
    assert_ended(LULL_CLOSED_RESET, FAKE_RESET);
    assert_int_equal(counted(COUNTER_CLOSED_ON_GUESS), 1);
}

TEST(what_idle_timeout_closes_during_a_proxys_drain_is_a_guess)
{
    the.config.idle_timeout_ms = 3000;
    connect_proxied_client();
    begin_drain();
    assert_after(3000, has_ended());
    assert_ended(LULL_CLOSED_IDLE, FAKE_CLOSED);
    assert_int_equal(counted(COUNTER_CLOSED_ON_GUESS), 1);
}

/* ---- Closing gracefully ---- */

TEST(a_close_delivers_the_output_then_sends_fin_then_lingers)
{
    connect_client();
    the.client->room_bytes = 2;
    handler_writes("reply");
    handler_closes(LULL_CLOSED_BY_HANDLER);
    pass_time(AN_HOUR_MS);
    assert_waiting_for("output");
    assert_false(the.client->got_fin);

    peer_makes_room(the.client, SIZE_MAX);
    run_jobs();
    assert_got(the.client, "reply");
    assert_true(the.client->got_fin);
    assert_waiting_for("close");
    assert_after(LINGER_MS, has_ended());
    assert_ended(LULL_CLOSED_BY_HANDLER, FAKE_CLOSED);
}

TEST(the_clients_own_fin_ends_the_lingering)
{
    connect_client();
    handler_closes(LULL_CLOSED_BY_HANDLER);
    assert_false(has_ended());
    peer_sends(the.client, "ignored");
    peer_sends_fin(the.client);
    run_jobs();
    assert_ended(LULL_CLOSED_BY_HANDLER, FAKE_CLOSED);
    assert_int_equal(counted(COUNTER_BYTES_REFUSED), 7);
}

TEST(a_close_waits_for_the_ack_even_after_the_clients_fin)
{
    connect_client();
    the.client->delays_acks = true;
    handler_writes("reply");
    peer_sends_fin(the.client);
    handler_closes(LULL_CLOSED_BY_HANDLER);
    pass_time(60000);
    assert_false(has_ended());

    peer_acknowledges(the.client, 5);
    pass_time(2048);
    assert_ended(LULL_CLOSED_BY_HANDLER, FAKE_CLOSED);
}

TEST(a_client_that_goes_on_sending_is_closed_after_five_seconds)
{
    connect_client();
    handler_closes(LULL_CLOSED_BY_HANDLER);
    for (int i = 0; i < 99; i++) {
        pass_time(50);
        client_sends("more");
    }
    assert_after(50, has_ended());
}

TEST(a_reset_does_not_wait_for_ever_for_a_client_that_does_not_read)
{
    connect_client();
    the.client->room_bytes = 0;
    handler_writes("error");
    handler_closes(LULL_CLOSED_REFUSED);
    pass_time(30000 - 1);
    assert_false(has_ended());
    pass_time(AN_HOUR_MS);
    assert_ended(LULL_CLOSED_REFUSED, FAKE_RESET);
}

TEST(a_refusal_delivers_the_output_and_then_resets_with_no_fin)
{
    connect_client();
    the.client->delays_acks = true;
    handler_writes("error");
    handler_closes(LULL_CLOSED_REFUSED);
    assert_false(has_ended());

    peer_acknowledges(the.client, 5);
    pass_time(1);
    assert_ended(LULL_CLOSED_REFUSED, FAKE_RESET);
    assert_false(the.client->got_fin);
}

/* ---- The cut ---- */

TEST(the_timeout_cuts_a_channel_that_is_still_owed_a_reply)
{
    connect_client();
    handler_wait = WAIT_REPLY;
    begin_drain();
    assert_after(TIMEOUT_MS, has_ended());
    assert_ended(LULL_CLOSED_CUT, FAKE_RESET);
    assert_false(the.client->got_fin);
    assert_true(logged("cut service=test peer=127.0.0.1:50000 waiting_for=reply bytes_unsent=0"));
    assert_int_equal(counted(COUNTER_CUT), 1);
    assert_int_equal(counted(COUNTER_CLOSED), 0);
}

TEST(a_cut_counts_what_lulld_and_the_kernel_held_once)
{
    connect_client();
    the.client->delays_acks = true;
    the.client->room_bytes = 4;
    handler_writes("0123456789");
    peer_acknowledges(the.client, 1);
    handler_closes(LULL_CLOSED_BY_HANDLER);
    settle_cut(the.channel);
    settle_cut(the.channel);
    run_jobs();
    assert_ended(LULL_CLOSED_CUT, FAKE_RESET);
    assert_true(logged("waiting_for=output bytes_unsent=9"));
    assert_int_equal(counted(COUNTER_BYTES_UNSENT), 9);
}

TEST(a_closing_channel_whose_client_has_everything_is_not_cut)
{
    connect_client();
    handler_writes("reply");
    handler_closes(LULL_CLOSED_BY_HANDLER);
    settle_cut(the.channel);
    run_jobs();
    assert_ended(LULL_CLOSED_BY_HANDLER, FAKE_CLOSED);
    assert_false(logged("cut"));
}

TEST(a_channel_that_is_frozen_for_a_hand_over_is_not_cut)
{
    connect_client();
    the.channel->move = CHANNEL_FROZEN;
    settle_cut(the.channel);
    assert_int_equal(the.channel->phase, CHANNEL_OPEN);
}

TEST(a_background_channel_ignores_a_stop_and_lives_ten_seconds)
{
    the.service.background = true;
    connect_client();
    begin_stop();
    assert_after(10000, has_ended());
    assert_ended(LULL_CLOSED_IDLE, FAKE_RESET);
}

/* ---- idle_timeout ---- */

static void connect_client_with_idle_timeout(void)
{
    the.config.idle_timeout_ms = IDLE_MS;
    connect_client();
}

TEST(idle_timeout_closes_a_settled_channel_cleanly)
{
    connect_client_with_idle_timeout();
    pass_time(IDLE_MS - 1);
    client_sends("a");
    assert_after(IDLE_MS, has_ended());
    assert_ended(LULL_CLOSED_IDLE, FAKE_CLOSED);
    assert_int_equal(counted(COUNTER_ABORTED), 0);
}

TEST(idle_timeout_resets_a_channel_that_is_not_settled)
{
    connect_client_with_idle_timeout();
    handler_wait = WAIT_MESSAGE;
    assert_after(IDLE_MS, has_ended());
    assert_ended(LULL_CLOSED_IDLE, FAKE_RESET);
    assert_int_equal(counted(COUNTER_ABORTED), 1);
}

TEST(in_a_drain_that_reset_is_a_cut)
{
    connect_client_with_idle_timeout();
    handler_wait = WAIT_MESSAGE;
    pass_time(IDLE_MS - 1000);
    begin_drain();
    assert_after(1000, has_ended());
    assert_ended(LULL_CLOSED_CUT, FAKE_RESET);
    assert_true(logged("waiting_for=message"));
}

TEST(a_client_that_reads_slowly_is_idle_only_once_it_stops)
{
    connect_client_with_idle_timeout();
    the.client->delays_acks = true;
    handler_writes("0123456789");
    for (int i = 0; i < 5; i++) {
        peer_acknowledges(the.client, 1);
        pass_time(IDLE_MS / 2);
    }
    assert_false(has_ended());
    pass_time(AN_HOUR_MS);
    assert_ended(LULL_CLOSED_IDLE, FAKE_RESET);
}

TEST(a_client_that_lulld_keeps_waiting_is_not_idle)
{
    connect_client_with_idle_timeout();
    the.channel->throttled = true;
    pass_time(AN_HOUR_MS);
    assert_int_equal(the.channel->phase, CHANNEL_OPEN);
}

TEST(a_client_whose_input_arrives_at_the_deadline_is_not_idle)
{
    connect_client_with_idle_timeout();
    pass_time(IDLE_MS - 1);
    buffer_append(&the.client->unread, "a", 1);
    pass_time(1);
    assert_int_equal(the.channel->phase, CHANNEL_OPEN);
}

TEST(time_for_which_the_process_was_suspended_does_not_count_against_its_own_work)
{
    connect_client_with_idle_timeout();
    handler_wait = WAIT_WORK;
    fake_now_ms += AN_HOUR_MS;
    assert_after(IDLE_MS, has_ended());
}

TEST_MAIN(SCENARIO(outside_a_drain_silence_closes_nothing_and_sets_no_timer),
          SCENARIO(a_channel_that_was_already_silent_closes_as_the_drain_begins),
          SCENARIO(each_byte_in_either_direction_starts_the_silence_again),
          SCENARIO(a_client_that_arrives_during_a_drain_gets_the_whole_silence),
          SCENARIO(the_silence_is_at_most_a_quarter_of_the_timeout),
          SCENARIO(a_service_may_set_a_longer_silence),
          SCENARIO(a_silence_that_is_longer_than_the_timeout_counts_as_not_set),
          SCENARIO(under_two_drains_the_earlier_times_hold),
          SCENARIO(input_that_no_poll_has_noticed_yet_is_not_silence),
          SCENARIO(nor_is_such_input_from_an_upstream),
          SCENARIO(a_deadline_counts_only_once_the_sockets_have_been_polled_after_it),
          SCENARIO(a_one_way_client_is_sent_fin_and_is_read_until_it_falls_silent),
          SCENARIO(a_one_way_client_has_a_moment_to_answer_the_fin_even_with_a_silence_of_zero),
          SCENARIO(a_reply_that_is_owed_holds_the_channel_past_last_call),
          SCENARIO(unacknowledged_output_holds_the_channel_and_the_silence_counts_from_its_arrival),
          SCENARIO(a_delayed_ack_does_not_lengthen_the_silence),
          SCENARIO(last_call_comes_at_half_the_timeout_and_covers_all_that_has_arrived),
          SCENARIO(a_last_call_of_zero_comes_as_the_drain_begins),
          SCENARIO(at_last_call_a_one_way_client_that_never_pauses_is_sent_fin),
          SCENARIO(last_call_waits_half_the_timeout_for_a_channel_that_is_to_be_handed_over),
          SCENARIO(the_proxy_closes_a_silent_channel_only_at_last_call_and_reports_a_guess),
          SCENARIO(after_last_call_the_proxy_still_waits_for_a_reply_and_then_for_silence),
          SCENARIO(a_silence_that_the_service_sets_is_no_guess),
          SCENARIO(refused_input_counts_as_a_guess_even_if_the_client_then_leaves),
          SCENARIO(what_idle_timeout_closes_during_a_proxys_drain_is_a_guess),
          SCENARIO(a_close_delivers_the_output_then_sends_fin_then_lingers),
          SCENARIO(the_clients_own_fin_ends_the_lingering),
          SCENARIO(a_close_waits_for_the_ack_even_after_the_clients_fin),
          SCENARIO(a_client_that_goes_on_sending_is_closed_after_five_seconds),
          SCENARIO(a_reset_does_not_wait_for_ever_for_a_client_that_does_not_read),
          SCENARIO(a_refusal_delivers_the_output_and_then_resets_with_no_fin),
          SCENARIO(the_timeout_cuts_a_channel_that_is_still_owed_a_reply),
          SCENARIO(a_cut_counts_what_lulld_and_the_kernel_held_once),
          SCENARIO(a_closing_channel_whose_client_has_everything_is_not_cut),
          SCENARIO(a_channel_that_is_frozen_for_a_hand_over_is_not_cut),
          SCENARIO(a_background_channel_ignores_a_stop_and_lives_ten_seconds),
          SCENARIO(idle_timeout_closes_a_settled_channel_cleanly),
          SCENARIO(idle_timeout_resets_a_channel_that_is_not_settled),
          SCENARIO(in_a_drain_that_reset_is_a_cut),
          SCENARIO(a_client_that_reads_slowly_is_idle_only_once_it_stops),
          SCENARIO(a_client_that_lulld_keeps_waiting_is_not_idle),
          SCENARIO(a_client_whose_input_arrives_at_the_deadline_is_not_idle),
          SCENARIO(time_for_which_the_process_was_suspended_does_not_count_against_its_own_work))
