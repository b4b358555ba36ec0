/* A stream, over the fake transport. */
#include "fake_transport.h"

static struct reactor reactor;
static struct job job;
static char room[64];
static struct scratch scratch;
static struct stream stream, other;
static struct fake_socket *peer, *other_peer;

static struct fake_socket *open_over(struct stream *opened, const struct transport_ops *ops)
{
    struct fake_socket *fake = fake_socket_new();
    stream_close(opened, false);
    stream_init(opened, &reactor, &job);
    assert_int_equal(stream_open(opened, ops, fake->fd), 0);
    return fake;
}

static int set_up(void **state)
{
    (void)state;
    fake_clock_start(&reactor);
    job_init(&job, NULL);
    scratch = fake_scratch_new(room);
    peer = open_over(&stream, &fake_transport);
    other_peer = open_over(&other, &fake_transport);
    return 0;
}

static int tear_down(void **state)
{
    (void)state;
    stream_close(&stream, false);
    stream_close(&other, false);
    fake_sockets_free();
    reactor_close(&reactor);
    fake_scratch_free(&scratch);
    return 0;
}

#define SCENARIO(name) cmocka_unit_test_setup_teardown(name, set_up, tear_down)

/* What one read gives. */
static const char *read_text(void)
{
    room[stream_read(&stream, room, sizeof room - 1)] = '\0';
    return room;
}

static void write_text(const char *text)
{
    stream_write(&stream, text, strlen(text));
}

static size_t splice_to_other(void)
{
    return stream_splice(&stream, &other, &scratch, sizeof room);
}

/* ---- Input ---- */

TEST(short_reads_give_all_the_input_and_then_the_transport_is_left_alone)
{
    peer->read_limit_bytes = 3;
    peer_sends(peer, "hello");
    assert_string_equal(read_text(), "hel");
    assert_string_equal(read_text(), "lo");
    assert_string_equal(read_text(), "");
    assert_false(stream.input_ended || stream.error);
    assert_int_equal(stream.received_bytes, 5);

    assert_string_equal(read_text(), "");
    assert_int_equal(peer->reads, 3);
}

TEST(an_interrupted_read_can_be_tried_again)
{
    peer_sends(peer, "hello");
    peer->read_error = EINTR;
    assert_string_equal(read_text(), "");
    assert_string_equal(read_text(), "hello");
    assert_int_equal(stream.error, 0);
}

TEST(a_peek_neither_takes_nor_counts_input)
{
    peer_sends(peer, "hello");
    fake_now_ms += 10;
    assert_int_equal(stream_peek(&stream, room, sizeof room), 5);
    assert_int_equal(stream.received_bytes, 0);
    assert_int_equal(stream.last_io_ms, FAKE_START_MS);
    assert_int_equal(stream_unread_bytes(&stream), 5);
    assert_string_equal(read_text(), "hello");
}

TEST(a_fin_ends_the_input_after_the_last_byte_and_leaves_the_output_open)
{
    peer_sends(peer, "bye");
    peer_sends_fin(peer);
    assert_true(stream_peer_has_closed(&stream));
    assert_string_equal(read_text(), "bye");
    assert_string_equal(read_text(), "");
    assert_true(stream.input_ended);
    assert_false(stream.error || stream_is_readable(&stream));

    write_text("reply");
    assert_got(peer, "reply");
}

TEST(a_read_finds_a_reset_after_the_last_byte)
{
    peer_sends(peer, "last");
    peer_resets(peer);
    assert_string_equal(read_text(), "last");
    assert_int_equal(stream.error, 0);
    assert_string_equal(read_text(), "");
    assert_true(stream.input_ended);
    assert_int_equal(stream.error, ECONNRESET);
}

TEST(input_is_still_read_after_its_reset_is_known)
{
    peer_sends(peer, "last");
    peer_resets(peer);
    stream_check_error(&stream);
    assert_int_equal(stream.error, ECONNRESET);
    assert_string_equal(read_text(), "last");
    assert_string_equal(read_text(), "");
    assert_true(stream.input_ended);
}

TEST(a_failed_stream_ends_although_its_transport_is_sound_and_keeps_its_first_error)
{
    stream_fail(&stream, ENOMEM);
    stream_fail(&stream, EPIPE);
    assert_string_equal(read_text(), "");
    assert_true(stream.input_ended);
    assert_int_equal(stream.error, ENOMEM);
}

TEST(discarding_goes_on_in_later_turns_and_is_not_activity)
{
    peer_sends(peer, "unwanted");
    job_cancel(&job);
    fake_now_ms += 10;
    stream_discard(&stream, room, 5);
    assert_true(job_is_queued(&job));
    stream_discard(&stream, room, 5);
    assert_int_equal(stream.received_bytes, 8);
    assert_int_equal(stream.last_discard_ms, fake_now_ms);
    assert_int_equal(stream.last_io_ms, FAKE_START_MS);

    job_cancel(&job);
    stream_discard(&stream, room, 5);
    assert_false(job_is_queued(&job));
}

TEST(activity_is_timed_when_bytes_move_and_not_when_the_job_began)
{
    peer_sends(peer, "a");
    fake_now_ms += 10;
    read_text();
    assert_int_equal(stream.last_io_ms, reactor.now_ms + 10);
    fake_now_ms += 10;
    write_text("b");
    assert_int_equal(stream.last_io_ms, reactor.now_ms + 20);

    fake_now_ms += 10;
    peer->room_bytes = 0;
    read_text();
    write_text("c");
    assert_int_equal(stream.last_io_ms, reactor.now_ms + 20);
}

/* ---- Output ---- */

TEST(what_a_short_write_leaves_goes_out_in_order)
{
    peer->room_bytes = 2;
    write_text("one ");
    assert_got(peer, "on");
    assert_true(stream_is_backed_up(&stream));
    write_text("two ");
    stream_flush(&stream);
    assert_int_equal(peer->writes, 1);

    peer_makes_room(peer, 3);
    write_text("three");
    assert_got(peer, "one t");

    peer_makes_room(peer, SIZE_MAX);
    stream_flush(&stream);
    assert_got(peer, "one two three");
    assert_int_equal(stream.sent_bytes, 13);
    assert_false(stream_has_output(&stream));
}

TEST(queued_output_waits_for_a_flush_and_goes_in_one_write)
{
    stream_queue(&stream, "one ", 4);
    stream_queue(&stream, "two", 3);
    assert_got(peer, "");
    assert_false(stream_is_backed_up(&stream));
    stream_flush(&stream);
    assert_got(peer, "one two");
    assert_int_equal(peer->writes, 1);
}

TEST(an_interrupted_write_is_tried_again_and_is_not_overtaken)
{
    peer->write_error = EINTR;
    write_text("one ");
    assert_true(job_is_queued(&job));
    peer->write_error = EINTR;
    write_text("two");
    stream_flush(&stream);
    assert_got(peer, "one two");
}

TEST(a_failed_write_drops_the_output_and_all_that_follows)
{
    peer->room_bytes = 2;
    write_text("one");
    peer_resets(peer);
    stream_flush(&stream);
    assert_int_equal(stream.error, ECONNRESET);

    write_text("two");
    stream_end_output(&stream);
    assert_int_equal(peer->writes, 2);
    assert_false(stream_has_output(&stream) || stream.output_ended);
}

TEST(a_fin_is_sent_once_and_only_after_all_the_output)
{
    peer->room_bytes = 0;
    write_text("reply");
    stream_end_output(&stream);
    assert_false(peer->got_fin);

    peer_makes_room(peer, SIZE_MAX);
    stream_flush(&stream);
    stream_end_output(&stream);
    stream_end_output(&stream);
    assert_got(peer, "reply");
    assert_true(peer->got_fin);
}

TEST(a_fin_that_cannot_be_sent_fails_the_stream)
{
    peer->shutdown_error = ENOTCONN;
    stream_end_output(&stream);
    assert_int_equal(stream.error, ENOTCONN);
}

TEST(output_is_undelivered_until_it_is_acknowledged_and_a_fin_is_not_output)
{
    peer->delays_acks = true;
    peer->room_bytes = 4;
    write_text("0123456789");
    assert_int_equal(stream_undelivered_bytes(&stream), 10);
    peer_acknowledges(peer, 3);
    assert_int_equal(stream_undelivered_bytes(&stream), 7);

    peer_makes_room(peer, SIZE_MAX);
    stream_flush(&stream);
    stream_end_output(&stream);
    assert_int_equal(stream_undelivered_bytes(&stream), 7);
    fake_now_ms += 10;
    peer_acknowledges(peer, 7);
    assert_int_equal(stream_undelivered_bytes(&stream), 0);
    assert_int_equal(stream_delivered_ms(&stream), fake_now_ms);
    peer_acknowledges(peer, 1);
    assert_int_equal(stream_undelivered_bytes(&stream), 0);
}

TEST(nothing_is_on_its_way_to_a_peer_that_has_reset)
{
    peer->delays_acks = true;
    write_text("lost");
    peer_resets(peer);
    stream_check_error(&stream);
    assert_int_equal(stream_undelivered_bytes(&stream), 0);
}

/* ---- Opening and closing ---- */

TEST(only_an_orderly_close_sends_fin_and_closing_again_does_nothing)
{
    stream_close(&stream, true);
    stream_close(&stream, false);
    assert_true(peer->got_fin);
    assert_int_equal(peer->state, FAKE_CLOSED);

    stream_close(&other, false);
    assert_false(other_peer->got_fin);
    assert_int_equal(other_peer->state, FAKE_RESET);
}

TEST(a_closed_stream_asks_its_transport_nothing)
{
    peer->delays_acks = true;
    write_text("out");
    peer_sends(peer, "in");
    stream_close(&stream, false);
    stream_check_error(&stream);
    stream_end_output(&stream);
    assert_string_equal(read_text(), "");
    assert_int_equal(stream_unread_bytes(&stream), 0);
    assert_int_equal(stream_undelivered_bytes(&stream), 0);
    assert_int_equal(stream_delivered_ms(&stream), 0);
}

TEST(output_waits_while_the_socket_is_connecting)
{
    stream_close(&stream, false);
    peer = fake_socket_new();
    assert_int_equal(stream_open_connecting(&stream, &fake_transport, peer->fd), 0);
    write_text("early");
    assert_int_equal(peer->writes, 0);

    peer_makes_room(peer, SIZE_MAX);
    stream_flush(&stream);
    assert_got(peer, "early");
}

TEST(a_socket_that_fails_to_open_or_restore_is_still_the_streams_to_close)
{
    stream_close(&stream, false);
    peer = fake_socket_new();
    peer->open_error = ENOSPC;
    assert_int_equal(stream_open(&stream, &fake_transport, peer->fd), -ENOSPC);
    stream_close(&stream, false);
    assert_int_equal(peer->state, FAKE_RESET);

    peer = fake_socket_new();
    peer->restore_error = EBADMSG;
    assert_int_equal(stream_open_restored(&stream, &fake_transport, peer->fd, (struct record){0}),
                     -EBADMSG);
    stream_close(&stream, false);
    assert_int_equal(peer->state, FAKE_RESET);
}

TEST(a_restored_transport_gets_what_was_saved)
{
    struct buffer fields = {0};
    peer->saved_number = 42;
    assert_int_equal(stream_save_transport(&stream, &fields), peer->fd);

    stream_close(&stream, false);
    peer = fake_socket_new();
    assert_int_equal(stream_open_restored(&stream, &fake_transport, peer->fd, record_of(&fields)),
                     0);
    buffer_free(&fields);
    assert_int_equal(peer->saved_number, 42);
    write_text("moved");
    assert_got(peer, "moved");
}

/* ---- Splicing ---- */

TEST(a_splice_is_counted_and_timed_as_a_read_and_a_write)
{
    peer_sends(peer, "hello");
    fake_now_ms += 10;
    assert_int_equal(splice_to_other(), 5);
    assert_got(other_peer, "hello");
    assert_int_equal(other_peer->spliced_out_bytes, 5);
    assert_int_equal(stream.received_bytes, 5);
    assert_int_equal(other.sent_bytes, 5);
    assert_int_equal(stream.last_io_ms, fake_now_ms);
    assert_int_equal(other.last_io_ms, fake_now_ms);

    assert_int_equal(splice_to_other(), 0);
    assert_false(stream.input_ended || stream.error);
}

TEST(what_a_splice_cannot_send_moves_from_the_pipe_to_the_output)
{
    other_peer->room_bytes = 2;
    peer_sends(peer, "hello");
    assert_int_equal(splice_to_other(), 5);
    assert_got(other_peer, "he");

    peer_makes_room(other_peer, SIZE_MAX);
    stream_flush(&other);
    assert_got(other_peer, "hello");
}

TEST(a_splice_to_a_peer_that_has_reset_leaves_nothing_in_the_pipe)
{
    peer_resets(other_peer);
    peer_sends(peer, "hello");
    assert_int_equal(splice_to_other(), 5);
    assert_int_equal(other.error, ECONNRESET);
    assert_false(stream.error || stream_has_output(&other));
    assert_int_equal(read(scratch.pipe[0], room, 1), -1);
}

TEST(a_splice_finds_a_fin)
{
    peer_sends_fin(peer);
    assert_int_equal(splice_to_other(), 0);
    assert_true(stream.input_ended);
    assert_int_equal(stream.error, 0);
}

TEST(a_splice_that_meets_an_error_does_not_end_the_input_cleanly)
{
    peer_sends_fin(peer);
    peer->read_error = ETIMEDOUT;
    assert_int_equal(splice_to_other(), 0);
    assert_true(stream.input_ended);
    assert_int_equal(stream.error, ETIMEDOUT);
}

TEST(bytes_are_copied_if_either_transport_cannot_splice)
{
    other_peer = open_over(&other, &fake_transport_without_splice);
    peer_sends(peer, "there");
    assert_int_equal(splice_to_other(), 5);
    assert_got(other_peer, "there");

    peer_sends(other_peer, "back");
    assert_int_equal(stream_splice(&other, &stream, &scratch, sizeof room), 4);
    assert_got(peer, "back");
    assert_int_equal(peer->spliced_in_bytes + peer->spliced_out_bytes, 0);
}

TEST_MAIN(SCENARIO(short_reads_give_all_the_input_and_then_the_transport_is_left_alone),
          SCENARIO(an_interrupted_read_can_be_tried_again),
          SCENARIO(a_peek_neither_takes_nor_counts_input),
          SCENARIO(a_fin_ends_the_input_after_the_last_byte_and_leaves_the_output_open),
          SCENARIO(a_read_finds_a_reset_after_the_last_byte),
          SCENARIO(input_is_still_read_after_its_reset_is_known),
          SCENARIO(a_failed_stream_ends_although_its_transport_is_sound_and_keeps_its_first_error),
          SCENARIO(discarding_goes_on_in_later_turns_and_is_not_activity),
          SCENARIO(activity_is_timed_when_bytes_move_and_not_when_the_job_began),
          SCENARIO(what_a_short_write_leaves_goes_out_in_order),
          SCENARIO(queued_output_waits_for_a_flush_and_goes_in_one_write),
          SCENARIO(an_interrupted_write_is_tried_again_and_is_not_overtaken),
          SCENARIO(a_failed_write_drops_the_output_and_all_that_follows),
          SCENARIO(a_fin_is_sent_once_and_only_after_all_the_output),
          SCENARIO(a_fin_that_cannot_be_sent_fails_the_stream),
          SCENARIO(output_is_undelivered_until_it_is_acknowledged_and_a_fin_is_not_output),
          SCENARIO(nothing_is_on_its_way_to_a_peer_that_has_reset),
          SCENARIO(only_an_orderly_close_sends_fin_and_closing_again_does_nothing),
          SCENARIO(a_closed_stream_asks_its_transport_nothing),
          SCENARIO(output_waits_while_the_socket_is_connecting),
          SCENARIO(a_socket_that_fails_to_open_or_restore_is_still_the_streams_to_close),
          SCENARIO(a_restored_transport_gets_what_was_saved),
          SCENARIO(a_splice_is_counted_and_timed_as_a_read_and_a_write),
          SCENARIO(what_a_splice_cannot_send_moves_from_the_pipe_to_the_output),
          SCENARIO(a_splice_to_a_peer_that_has_reset_leaves_nothing_in_the_pipe),
          SCENARIO(a_splice_finds_a_fin),
          SCENARIO(a_splice_that_meets_an_error_does_not_end_the_input_cleanly),
          SCENARIO(bytes_are_copied_if_either_transport_cannot_splice))
