/* The relay, between a fake client and a fake upstream. */
#include "fake_proxy.h"

enum { CHUNK_BYTES = 16 * 1024, BULK_BYTES = 16 * CHUNK_BYTES, SILENCE_MS = 500, LINGER_MS = 100 };

static void connect_client(void)
{
    accept_proxied_client(PROTOCOL_NONE, &fake_transport, &fake_transport);
}

static void complete_one_exchange(void)
{
    client_sends("request");
    upstream_sends("reply");
}

static void begin_drain_with_last_call(void)
{
    the.config.silence_ms = SILENCE_MS;
    the.config.last_call_ms = 0;
    begin_drain();
}

/* Bytes that show a gap, a repeat or a change of order. */
static struct bytes bulk(void)
{
    static char data[BULK_BYTES];
    srandom(1);
    for (size_t i = 0; i < sizeof data; i++)
        data[i] = (char)random_below(256);
    return (struct bytes){data, sizeof data};
}

static void send_bulk(struct fake_socket *from)
{
    from->read_limit_bytes = CHUNK_BYTES;
    peer_sends_bytes(from, bulk());
    run_jobs();
}

/* ---- A tracker that takes a line at a time, and keeps a record ---- */

struct record_of_lines {
    size_t passed_bytes[DIRECTIONS], skipped_bytes[DIRECTIONS], lines[DIRECTIONS];
    size_t skippable_bytes; /* Set by the test. */
    bool expects_bulk;      /* Set by the test: what is fed must be the next part of bulk(). */
    bool said_goodbye;
};

static struct record_of_lines *tracked(void)
{
    return proxy.relay.tracking.state;
}

static struct step feed_line(void *state, enum direction direction, struct bytes bytes,
                             struct tracker_context *context)
{
    (void)context;
    static struct bytes expected;
    struct record_of_lines *record = state;
    const char *end = memchr(bytes.data, '\n', bytes.size);
    size_t size = end ? (size_t)(end - bytes.data) + 1 : bytes.size;
    if (record->expects_bulk) {
        expected = expected.data ? expected : bulk();
        assert_memory_equal(bytes.data, expected.data + record->passed_bytes[direction], size);
    }
    record->passed_bytes[direction] += size;
    record->lines[direction] += end != NULL;
    return step_pass(size);
}

static size_t skippable_bytes(const void *state, enum direction direction)
{
    const struct record_of_lines *record = state;
    return record->skippable_bytes - record->skipped_bytes[direction];
}

static struct step skip_bytes(void *state, enum direction direction, size_t size,
                              struct tracker_context *context)
{
    (void)context;
    struct record_of_lines *record = state;
    assert_in_range(size, 1, skippable_bytes(state, direction));
    record->passed_bytes[direction] += size;
    record->skipped_bytes[direction] += size;
    return step_pass(size);
}

static enum exchange exchange(const void *state)
{
    const struct record_of_lines *record = state;
    if (record->lines[TO_UPSTREAM] > record->lines[TO_CLIENT])
        return EXCHANGE_PENDING;
    return record->lines[TO_UPSTREAM] > 0 ? EXCHANGE_ANSWERED : EXCHANGE_NONE;
}

static void goodbye(void *state, enum direction direction, struct tracker_context *context)
{
    struct record_of_lines *record = state;
    if (direction == TO_CLIENT && context->stage == DRAIN_CLOSING && !record->said_goodbye) {
        context->insert = BYTES("bye\n");
        record->said_goodbye = true;
    }
}

static const char *waits_for(const void *state, char text[TRACKER_WAIT_SIZE])
{
    (void)state, (void)text;
    return "line";
}

static const struct tracker line_tracker = {.state_size = sizeof(struct record_of_lines),
                                            .feed = feed_line,
                                            .skippable_bytes = skippable_bytes,
                                            .skip = skip_bytes,
                                            .exchange = exchange,
                                            .goodbye = goodbye,
                                            .waits_for = waits_for};

static void connect_tracked_client(const struct transport_ops *transport)
{
    accept_proxied_client(PROTOCOL_NONE, transport, &fake_transport);
    proxy.relay.tracking.tracker = &line_tracker;
    proxy.relay.tracking.state = calloc(1, line_tracker.state_size);
}

/* ---- Passing bytes on ---- */

TEST(bytes_pass_both_ways_however_short_the_reads)
{
    connect_client();
    the.client->read_limit_bytes = proxy.upstream->read_limit_bytes = 1;
    complete_one_exchange();
    assert_got(proxy.upstream, "request");
    assert_got(the.client, "reply");
}

TEST(a_client_that_does_not_read_holds_up_its_own_direction_only)
{
    connect_client();
    the.client->room_bytes = 100;
    send_bulk(proxy.upstream);
    assert_int_equal(buffer_size(&proxy.upstream->unread), BULK_BYTES - CHUNK_BYTES);
    assert_waiting_for("output");
    client_sends("request");
    assert_got(proxy.upstream, "request");

    peer_makes_room(the.client, SIZE_MAX);
    run_jobs();
    assert_bytes_equal(buffer_bytes(&the.client->got), bulk());
}

TEST(a_slow_upstream_gets_everything_and_the_relay_never_holds_more_than_one_read)
{
    connect_client();
    proxy.upstream->room_bytes = 0;
    send_bulk(the.client);
    for (size_t room = 0; room < BULK_BYTES; room += 5000) {
        assert_in_range(buffer_size(&proxy.stream.output), 0, CHUNK_BYTES);
        peer_makes_room(proxy.upstream, 5000);
        run_jobs();
    }
    assert_bytes_equal(buffer_bytes(&proxy.upstream->got), bulk());
}

TEST(one_turn_passes_one_read_so_that_other_channels_get_theirs)
{
    connect_client();
    the.client->read_limit_bytes = 3;
    peer_sends(the.client, "request");
    fake_clock_take_turn(&the.loop.reactor);
    assert_got(proxy.upstream, "req");
}

TEST(a_bulk_stream_is_spliced_until_its_reads_turn_small)
{
    connect_client();
    complete_one_exchange();
    assert_int_equal(proxy.upstream->spliced_in_bytes, 0);
    send_bulk(proxy.upstream);
    assert_int_equal(the.client->spliced_out_bytes, BULK_BYTES - CHUNK_BYTES);

    for (int i = 0; i < 10; i++)
        upstream_sends("x");
    assert_int_equal(the.client->spliced_out_bytes, BULK_BYTES - CHUNK_BYTES + 4);
}

TEST(running_out_of_memory_for_output_is_a_cut)
{
    connect_client();
    stream_fail(&proxy.stream, ENOMEM);
    client_sends("request");
    assert_ended(LULL_CLOSED_CUT, FAKE_RESET);
    assert_int_equal(proxy.upstream->state, FAKE_RESET);
    assert_true(logged("out of memory"));
}

/* ---- The tracker ---- */

TEST(the_tracker_is_fed_every_byte_once_and_in_order)
{
    connect_tracked_client(&fake_transport);
    tracked()->expects_bulk = true;
    the.client->room_bytes = 100;
    send_bulk(proxy.upstream);
    send_bulk(the.client);
    peer_makes_room(the.client, SIZE_MAX);
    run_jobs();
    assert_int_equal(tracked()->passed_bytes[TO_CLIENT], BULK_BYTES);
    assert_int_equal(tracked()->passed_bytes[TO_UPSTREAM], BULK_BYTES);
    assert_int_equal(the.client->spliced_in_bytes + proxy.upstream->spliced_in_bytes, 0);
}

TEST(no_more_is_spliced_than_the_tracker_allows)
{
    connect_tracked_client(&fake_transport);
    tracked()->expects_bulk = true;
    tracked()->skippable_bytes = CHUNK_BYTES + 1000;
    proxy.upstream->read_limit_bytes = 2 * CHUNK_BYTES;
    peer_sends_bytes(proxy.upstream, bulk());
    run_jobs();
    assert_bytes_equal(buffer_bytes(&the.client->got), bulk());
    assert_int_equal(the.client->spliced_out_bytes, CHUNK_BYTES + 1000);
    assert_int_equal(tracked()->skipped_bytes[TO_CLIENT], CHUNK_BYTES + 1000);
    assert_int_equal(tracked()->passed_bytes[TO_CLIENT], BULK_BYTES);
}

TEST(over_a_transport_without_splice_bulk_is_copied_and_still_tracked)
{
    connect_tracked_client(&fake_transport_without_splice);
    tracked()->expects_bulk = true;
    tracked()->skippable_bytes = BULK_BYTES / 2;
    send_bulk(proxy.upstream);
    send_bulk(the.client);
    assert_bytes_equal(buffer_bytes(&the.client->got), bulk());
    assert_bytes_equal(buffer_bytes(&proxy.upstream->got), bulk());
    assert_int_equal(proxy.upstream->spliced_in_bytes + proxy.upstream->spliced_out_bytes, 0);
    assert_int_equal(tracked()->passed_bytes[TO_CLIENT], BULK_BYTES);
    assert_int_equal(tracked()->passed_bytes[TO_UPSTREAM], BULK_BYTES);
}

TEST(the_tracker_decides_whether_a_reply_is_owed)
{
    connect_tracked_client(&fake_transport);
    client_sends("one\ntwo\n");
    upstream_sends("1\n");
    assert_waiting_for("line");
    upstream_sends("2\n");
    assert_waiting_for("silence");
}

TEST(no_reply_is_owed_by_an_upstream_that_has_closed)
{
    connect_client();
    client_sends("request");
    assert_waiting_for("reply");
    peer_sends_fin(proxy.upstream);
    run_jobs();
    assert_waiting_for("silence");
}

/* ---- Passing ends on ---- */

TEST(a_client_that_half_closes_still_gets_its_reply)
{
    connect_client();
    proxy.upstream->room_bytes = 3;
    peer_sends(the.client, "request");
    peer_sends_fin(the.client);
    run_jobs();
    assert_false(proxy.upstream->got_fin);
    peer_makes_room(proxy.upstream, SIZE_MAX);
    pass_time(AN_HOUR_MS);
    assert_got(proxy.upstream, "request");
    assert_true(proxy.upstream->got_fin);

    peer_sends(proxy.upstream, "reply");
    peer_sends_fin(proxy.upstream);
    run_jobs();
    assert_got(the.client, "reply");
    assert_ended(LULL_CLOSED_BY_PEER, FAKE_CLOSED);
    assert_int_equal(proxy.upstream->state, FAKE_CLOSED);
}

TEST(an_upstream_that_half_closes_is_kept_until_it_has_the_whole_upload)
{
    connect_client();
    proxy.upstream->delays_acks = true;
    peer_sends_fin(proxy.upstream);
    run_jobs();
    assert_true(the.client->got_fin);

    peer_sends(the.client, "upload");
    peer_sends_fin(the.client);
    run_jobs();
    assert_got(proxy.upstream, "upload");
    assert_int_equal(proxy.upstream->state, FAKE_OPEN);
    peer_acknowledges(proxy.upstream, 6);
    pass_time(10);
    assert_ended(LULL_CLOSED_BY_PEER, FAKE_CLOSED);
}

static void check_that_a_reset_follows_its_bytes(struct fake_socket *from, struct fake_socket *to)
{
    to->room_bytes = 2;
    to->delays_acks = true;
    from->read_limit_bytes = 4;
    peer_sends(from, "last words");
    peer_resets(from);
    run_jobs();
    peer_makes_room(to, SIZE_MAX);
    run_jobs();
    assert_got(to, "last words");
    assert_int_equal(to->state, FAKE_OPEN);

    peer_acknowledges(to, 10);
    pass_time(10);
    assert_ended(LULL_CLOSED_RESET, FAKE_RESET);
    assert_int_equal(to->state, FAKE_RESET);
    assert_false(to->got_fin);
}

TEST(the_upstreams_reset_reaches_the_client_after_the_bytes_before_it)
{
    connect_client();
    check_that_a_reset_follows_its_bytes(proxy.upstream, the.client);
}

TEST(the_clients_reset_reaches_the_upstream_after_the_bytes_before_it)
{
    connect_client();
    check_that_a_reset_follows_its_bytes(the.client, proxy.upstream);
}

TEST(a_fin_that_came_before_the_reset_is_passed_on)
{
    connect_client();
    peer_sends(proxy.upstream, "whole reply");
    peer_sends_fin(proxy.upstream);
    peer_resets(proxy.upstream);
    run_jobs();
    assert_got(the.client, "whole reply");
    assert_true(the.client->got_fin);
}

TEST(a_client_that_is_still_sending_to_a_broken_upstream_is_read)
{
    connect_client();
    the.client->room_bytes = 0;
    upstream_sends("too large");
    peer_resets(proxy.upstream);
    send_bulk(the.client);
    assert_int_equal(buffer_size(&the.client->unread), 0);

    peer_makes_room(the.client, SIZE_MAX);
    run_jobs();
    assert_got(the.client, "too large");
    assert_ended(LULL_CLOSED_RESET, FAKE_RESET);
    assert_int_equal(counted(COUNTER_BYTES_REFUSED), BULK_BYTES);
}

/* ---- After last call ---- */

TEST(a_request_after_last_call_is_read_but_not_passed_on)
{
    connect_client();
    complete_one_exchange();
    begin_drain_with_last_call();
    client_sends("another");
    upstream_sends(", continued");
    assert_got(proxy.upstream, "request");
    assert_got(the.client, "reply, continued");
    assert_int_equal(buffer_size(&the.client->unread), 0);
}

TEST(after_last_call_a_client_still_gets_its_first_exchange)
{
    connect_client();
    begin_drain_with_last_call();
    upstream_sends("greeting ");
    client_sends("req");
    client_sends("uest");
    upstream_sends("reply");
    client_sends("another");
    assert_got(proxy.upstream, "request");
    assert_got(the.client, "greeting reply");
}

TEST(a_request_that_was_under_way_at_last_call_is_completed)
{
    connect_client();
    complete_one_exchange();
    client_sends(" sec");
    begin_drain_with_last_call();
    client_sends("ond");
    assert_got(proxy.upstream, "request second");
}

TEST(an_upstream_is_reset_if_any_input_was_refused_even_after_the_clients_fin)
{
    connect_client();
    complete_one_exchange();
    begin_drain_with_last_call();
    client_sends("the rest");
    peer_sends_fin(the.client);
    assert_after(SILENCE_MS, has_ended());
    assert_false(proxy.upstream->got_fin);
    assert_int_equal(proxy.upstream->state, FAKE_RESET);
    assert_ended(LULL_CLOSED_BY_DRAIN, FAKE_CLOSED);
    assert_int_equal(counted(COUNTER_BYTES_REFUSED), 8);
}

TEST(after_last_call_nothing_is_passed_to_an_upstream_that_has_half_closed)
{
    connect_client();
    peer_sends_fin(proxy.upstream);
    begin_drain_with_last_call();
    client_sends("request");
    assert_got(proxy.upstream, "");
}

TEST(one_way_traffic_is_never_refused_and_is_owed_no_reply)
{
    the.config.expects_reply = false;
    connect_client();
    complete_one_exchange();
    begin_drain_with_last_call();
    client_sends(" more");
    assert_got(proxy.upstream, "request more");
    assert_waiting_for("silence");
}

/* ---- Finishing ---- */

TEST(a_drain_half_closes_the_upstream_and_relays_until_that_closes)
{
    the.config.silence_ms = SILENCE_MS;
    connect_client();
    complete_one_exchange();
    begin_drain();
    assert_after(SILENCE_MS, proxy.upstream->got_fin);
    pass_time(1000);
    assert_waiting_for("upstream_end");
    assert_false(the.client->got_fin);

    upstream_sends(", continued");
    peer_sends_fin(proxy.upstream);
    assert_after(LINGER_MS, has_ended());
    assert_got(the.client, "reply, continued");
    assert_ended(LULL_CLOSED_BY_DRAIN, FAKE_CLOSED);
    assert_int_equal(proxy.upstream->state, FAKE_CLOSED);
}

TEST(a_request_that_comes_after_the_half_close_is_refused)
{
    the.config.silence_ms = SILENCE_MS;
    connect_client();
    begin_drain();
    assert_after(SILENCE_MS, proxy.upstream->got_fin);
    client_sends("request");
    peer_sends_fin(proxy.upstream);
    pass_time(LINGER_MS);
    assert_got(proxy.upstream, "");
    assert_ended(LULL_CLOSED_BY_DRAIN, FAKE_CLOSED);
    assert_int_equal(counted(COUNTER_BYTES_REFUSED), 7);
}

TEST(an_upstream_that_never_closes_is_cut)
{
    connect_client();
    begin_drain_with_last_call();
    assert_after(TIMEOUT_MS, has_ended());
    assert_ended(LULL_CLOSED_CUT, FAKE_RESET);
    assert_int_equal(proxy.upstream->state, FAKE_RESET);
    assert_true(logged("waiting_for=upstream_end"));
}

TEST(the_trackers_goodbye_is_sent_once_ahead_of_the_fin)
{
    connect_tracked_client(&fake_transport);
    client_sends("one\n");
    upstream_sends("1\n");
    the.client->room_bytes = 2;
    begin_drain_with_last_call();
    pass_time(3 * SILENCE_MS);
    assert_got(the.client, "1\nby");
    assert_false(the.client->got_fin);

    peer_makes_room(the.client, SIZE_MAX);
    pass_time(LINGER_MS);
    assert_got(the.client, "1\nbye\n");
    assert_ended(LULL_CLOSED_BY_DRAIN, FAKE_CLOSED);
}

TEST(no_goodbye_follows_a_fin)
{
    connect_tracked_client(&fake_transport);
    peer_sends_fin(proxy.upstream);
    begin_drain_with_last_call();
    assert_after(SILENCE_MS, has_ended());
    assert_int_equal(the.client->writes, 0);
    assert_ended(LULL_CLOSED_BY_DRAIN, FAKE_CLOSED);
}

TEST_MAIN(SCENARIO(bytes_pass_both_ways_however_short_the_reads),
          SCENARIO(a_client_that_does_not_read_holds_up_its_own_direction_only),
          SCENARIO(a_slow_upstream_gets_everything_and_the_relay_never_holds_more_than_one_read),
          SCENARIO(one_turn_passes_one_read_so_that_other_channels_get_theirs),
          SCENARIO(a_bulk_stream_is_spliced_until_its_reads_turn_small),
          SCENARIO(running_out_of_memory_for_output_is_a_cut),
          SCENARIO(the_tracker_is_fed_every_byte_once_and_in_order),
          SCENARIO(no_more_is_spliced_than_the_tracker_allows),
          SCENARIO(over_a_transport_without_splice_bulk_is_copied_and_still_tracked),
          SCENARIO(the_tracker_decides_whether_a_reply_is_owed),
          SCENARIO(no_reply_is_owed_by_an_upstream_that_has_closed),
          SCENARIO(a_client_that_half_closes_still_gets_its_reply),
          SCENARIO(an_upstream_that_half_closes_is_kept_until_it_has_the_whole_upload),
          SCENARIO(the_upstreams_reset_reaches_the_client_after_the_bytes_before_it),
          SCENARIO(the_clients_reset_reaches_the_upstream_after_the_bytes_before_it),
          SCENARIO(a_fin_that_came_before_the_reset_is_passed_on),
          SCENARIO(a_client_that_is_still_sending_to_a_broken_upstream_is_read),
          SCENARIO(a_request_after_last_call_is_read_but_not_passed_on),
          SCENARIO(after_last_call_a_client_still_gets_its_first_exchange),
          SCENARIO(a_request_that_was_under_way_at_last_call_is_completed),
          SCENARIO(an_upstream_is_reset_if_any_input_was_refused_even_after_the_clients_fin),
          SCENARIO(after_last_call_nothing_is_passed_to_an_upstream_that_has_half_closed),
          SCENARIO(one_way_traffic_is_never_refused_and_is_owed_no_reply),
          SCENARIO(a_drain_half_closes_the_upstream_and_relays_until_that_closes),
          SCENARIO(a_request_that_comes_after_the_half_close_is_refused),
          SCENARIO(an_upstream_that_never_closes_is_cut),
          SCENARIO(the_trackers_goodbye_is_sent_once_ahead_of_the_fin),
          SCENARIO(no_goodbye_follows_a_fin))
