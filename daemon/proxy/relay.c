#include "proxy/relay.h"

#include <errno.h>

#include "channel/budget.h"
#include "channel/settle.h"
#include "io/tls.h"

/* After a read this large, the next few use splice(): a bulk stream has short reads too. */
enum { BULK_BYTES = 16 * 1024, BULK_READS = 4 };
enum { BLOCKED_MS = 500 };
enum { REPLY_WAIT_MAX_MS = 2000 };

_Static_assert((int)WAIT_TEXT_SIZE >= (int)TRACKER_WAIT_SIZE, "a tracker's word must fit");

/* One run of the channel's job. */
struct run {
    struct relay *relay;
    struct channel *channel;
    struct tracker_context context;
};

static void count_request(struct tracker_context *context, enum request_event event,
                          uint32_t duration_ms)
{
    struct counters *counters =
        &CONTAINER_OF(context, struct run, context)->channel->service_worker->counters;
    if (event == REQUEST_ANSWERED)
        counters_add_answer(counters, duration_ms);
    else
        counters_add(counters,
                     event == REQUEST_BEGUN ? COUNTER_REQUESTS_BEGUN : COUNTER_REQUESTS_UNANSWERED,
                     1);
}

static struct run begin_run(struct relay *relay, struct channel *channel)
{
    return (struct run){
        relay, channel, {.now_ms = (uint32_t)channel_now_ms(channel), .on_request = count_request}};
}

static struct stream *source(struct channel *channel, enum direction direction)
{
    return direction == TO_CLIENT ? channel->upstream : &channel->client;
}

static struct stream *sink(struct channel *channel, enum direction direction)
{
    return direction == TO_CLIENT ? &channel->client : channel->upstream;
}

/* ---- Passing bytes on ---- */

static bool can_pass(struct channel *channel, enum direction direction)
{
    return stream_is_readable(source(channel, direction)) &&
           !stream_has_output(sink(channel, direction)) &&
           (direction == TO_CLIENT || buffer_size(&channel->input) == 0);
}

static bool takes_output(const struct stream *stream)
{
    return !stream->error && !stream->output_ended;
}

/* Shows the bytes to the tracker, and writes what it lets through. */
static struct fed forward(struct run *run, enum direction direction, struct bytes bytes)
{
    struct stream *to = sink(run->channel, direction);
    struct fed fed =
        tracking_feed(&run->relay->tracking, direction, bytes, &to->output, &run->context);
    if (to->output.failed)
        stream_fail(to, ENOMEM);
    else if (fed.rewritten)
        stream_flush(to);
    else if (fed.size > 0)
        stream_write(to, bytes.data, fed.size);
    if (direction == TO_UPSTREAM) {
        run->channel->handled_bytes += fed.size;
        run->channel->refusing |= fed.rest == STEP_REFUSE;
    }
    return fed;
}

static size_t copy(struct run *run, enum direction direction)
{
    struct channel *channel = run->channel;
    char *room = channel_worker(channel)->scratch.buffer;
    size_t size = stream_read(source(channel, direction), room, budget_read_size());
    if (size == 0)
        return 0;
    struct fed fed = forward(run, direction, (struct bytes){room, size});
    if (fed.rest == STEP_WAIT &&
        buffer_append(&channel->input, room + fed.size, size - fed.size) < 0)
        stream_fail(&channel->client, ENOMEM);
    return size;
}

static size_t splice_unseen(struct run *run, enum direction direction, size_t most_bytes)
{
    struct channel *channel = run->channel;
    size_t size =
        stream_splice(source(channel, direction), sink(channel, direction),
                      &channel_worker(channel)->scratch, MIN(most_bytes, budget_read_size()));
    if (size > 0)
        tracking_skip(&run->relay->tracking, direction, size, &run->context);
    if (direction == TO_UPSTREAM)
        channel->handled_bytes += size;
    return size;
}

/* Passes on one read. */
static void pass(struct run *run, enum direction direction)
{
    struct channel *channel = run->channel;
    if (!takes_output(sink(channel, direction))) {
        channel_discard(channel, source(channel, direction));
        return;
    }
    if (!can_pass(channel, direction))
        return;

    uint8_t *splices = &run->relay->splices[direction];
    size_t unseen_bytes =
        *splices > 0 ? tracking_skippable_bytes(&run->relay->tracking, direction) : 0;
    size_t size = unseen_bytes < BULK_BYTES ? copy(run, direction)
                                            : splice_unseen(run, direction, unseen_bytes);
    if (size >= BULK_BYTES)
        *splices = BULK_READS;
    else if (size > 0 && *splices > 0)
        --*splices;
}

/* Offers the tracker the input that it had asked to wait with. */
static void pass_kept_input(struct run *run)
{
    struct channel *channel = run->channel;
    if (buffer_size(&channel->input) > 0 && !stream_has_output(channel->upstream) &&
        takes_output(channel->upstream))
        buffer_consume(&channel->input,
                       forward(run, TO_UPSTREAM, buffer_bytes(&channel->input)).size);
    /* It waits for replies, which are thrown away unseen once the client cannot be sent them. */
    channel->refusing |= buffer_size(&channel->input) > 0 && channel->client.error;
    if (channel->refusing || !takes_output(channel->upstream))
        buffer_free(&channel->input);
}

/*
 * With no tracker. After last call a client still gets its first exchange, and the reply that it is
 * waiting for.
 */
static bool should_refuse(const struct relay *relay, const struct channel *channel)
{
    return channel->last_called && channel_config(channel)->expects_reply &&
           (tracking_exchange(&relay->tracking) == EXCHANGE_ANSWERED ||
            channel->upstream->input_ended);
}

static void pass_both_ways(struct run *run)
{
    struct channel *channel = run->channel;
    /* If the tracker gives up in this run, the channel is yet to be given its later last call. */
    bool followed = relay_is_followed(run->relay);
    pass(run, TO_CLIENT);
    channel->refusing |= !followed && should_refuse(run->relay, channel);
    if (!relay_is_ready_to_detach(run->relay, channel))
        pass_kept_input(run);
    /* Refused input is still read, since a client that is blocked in a write reads no replies. */
    if (channel->refusing)
        channel_discard(channel, &channel->client);
    else if (!relay_is_ready_to_detach(run->relay, channel))
        pass(run, TO_UPSTREAM);
}

/* ---- Passing ends on ---- */

/* EPIPE means that the reset came after the FIN, in answer to something sent later. */
static bool has_ended_cleanly(const struct stream *stream)
{
    return stream->input_ended && (!stream->error || stream->error == EPIPE);
}

static bool has_broken(const struct stream *stream)
{
    return stream->input_ended && stream->error;
}

static void pass_on_ends(struct channel *channel)
{
    if (has_ended_cleanly(channel->upstream))
        stream_end_output(&channel->client);
    if (has_ended_cleanly(&channel->client) && !channel_has_refused(channel) &&
        buffer_size(&channel->input) == 0)
        stream_end_output(channel->upstream);
}

static bool is_safe(enum exchange exchange)
{
    return exchange == EXCHANGE_NONE || exchange == EXCHANGE_ANSWERED || exchange == EXCHANGE_OVER;
}

/* Many clients leave without close_notify. Between requests, the protocol shows that all is whole.
 */
static void end_for_broken_client(const struct relay *relay, struct channel *channel)
{
    bool has_only_left = channel->client.error == TLS_ERROR_TRUNCATED && relay_is_followed(relay) &&
                         is_safe(tracking_exchange(&relay->tracking)) &&
                         channel->handled_bytes == channel->client.received_bytes;
    if (has_only_left)
        stream_close(channel->upstream, true);
    channel_abort(channel, has_only_left ? LULL_CLOSED_BY_PEER : LULL_CLOSED_RESET);
}

static void close_if_over(const struct relay *relay, struct channel *channel)
{
    struct stream *client = &channel->client, *upstream = channel->upstream;
    if (has_broken(upstream)) {
        channel_close(channel, LULL_CLOSED_RESET);
        return;
    }
    bool both_ended = upstream->input_ended && (client->input_ended || relay->finishing);
    if (!both_ended && !has_broken(client))
        return;

    if (stream_undelivered_bytes(upstream) > 0)
        settle_poll(channel);
    else if (has_broken(client))
        end_for_broken_client(relay, channel);
    else
        channel_close(channel, relay->finishing ? LULL_CLOSED_BY_DRAIN : LULL_CLOSED_BY_PEER);
}

/* ---- Draining a channel that a tracker follows ---- */

/* Puts off last call for one more `silence`, so that it can come just after a reply. */
static bool awaits_reply(const struct relay *relay, struct channel *channel)
{
    return tracking_may_owe_reply(&relay->tracking) &&
           !channel_has_reached(channel, channel->last_call_ms +
                                             MIN(channel->silence_ms, REPLY_WAIT_MAX_MS));
}

static enum drain_stage stage_of(const struct relay *relay, struct channel *channel)
{
    if (relay->closing)
        return DRAIN_CLOSING;
    if (relay->finishing || (channel->last_called && !awaits_reply(relay, channel)))
        return DRAIN_LAST_CALL;
    return settle_is_time_for_goodbye(channel) ? DRAIN_BEGUN : DRAIN_NONE;
}

static void say_goodbyes(struct run *run)
{
    for (enum direction direction = 0; direction < DIRECTIONS; direction++)
        if (takes_output(sink(run->channel, direction)))
            forward(run, direction, BYTES(""));
}

/* Silence also ends a channel that has yet to be used, and one whose upstream has said its all. */
static bool is_at_end(const struct run *run)
{
    const struct relay *relay = run->relay;
    return tracking_is_over(&relay->tracking, run->context.stage) ||
           (relay->finishing && (tracking_exchange(&relay->tracking) == EXCHANGE_NONE ||
                                 run->channel->upstream->input_ended));
}

static bool is_between_events(enum exchange exchange)
{
    return exchange == EXCHANGE_EVENTS || exchange == EXCHANGE_UNFRAMED_EVENTS;
}

static void begin_closing(struct run *run)
{
    run->relay->closing = true;
    run->channel->refusing = true;
    run->context.stage = DRAIN_CLOSING;
    say_goodbyes(run);
    if (is_between_events(tracking_exchange(&run->relay->tracking)))
        settle_note_guess(
            run->channel,
            "event streams are ended between events at last call, so the rest of "
            "one that had an end is lost. To wait longer, raise shutdown.timeout or last_call");
    else if (tracking_may_owe_reply(&run->relay->tracking))
        settle_note_guess(run->channel,
                          "a WebSocket client's message had no answer, so any reply to it is lost. "
                          "To wait longer, raise shutdown.timeout or last_call");
}

static void follow_drain(struct run *run)
{
    if (!relay_is_followed(run->relay) || run->context.stage == DRAIN_NONE || run->relay->closing)
        return;
    say_goodbyes(run);
    if (is_at_end(run))
        begin_closing(run);
    else if (tracking_exchange(&run->relay->tracking) == EXCHANGE_GOODBYE)
        settle_poll(run->channel);
}

/* Nothing is owed, so there is no need to wait for the upstream to close. */
static void close_once_delivered(const struct relay *relay, struct channel *channel)
{
    channel_discard(channel, channel->upstream);
    channel_discard(channel, &channel->client);
    if (stream_undelivered_bytes(channel->upstream) > 0) {
        settle_poll(channel);
        return;
    }
    stream_close(channel->upstream, true);
    bool would_look_whole = tracking_exchange(&relay->tracking) == EXCHANGE_UNFRAMED_EVENTS;
    channel_close(channel, would_look_whole ? LULL_CLOSED_RESET : LULL_CLOSED_BY_DRAIN);
}

/* ---- Detaching ---- */

bool relay_is_ready_to_detach(const struct relay *relay, const struct channel *channel)
{
    if (!relay->detaching || relay->closing || stream_has_output(channel->upstream))
        return false;
    enum exchange exchange = tracking_exchange(&relay->tracking);
    return (exchange == EXCHANGE_NONE || exchange == EXCHANGE_ANSWERED) &&
           tracking_can_detach(&relay->tracking);
}

/* One that writes a whole pipeline before it reads would never reach a safe point, if made to wait.
 */
static bool is_client_blocked(struct channel *channel)
{
    return stream_is_backed_up(&channel->client) &&
           channel_has_reached(channel, stream_delivered_ms(&channel->client) + BLOCKED_MS);
}

/* ---- For the channel ---- */

static void pass_and_follow(struct run *run)
{
    struct relay *relay = run->relay;
    bool was_followed = relay_is_followed(relay);
    run->context.stage = was_followed ? stage_of(relay, run->channel) : DRAIN_NONE;
    run->context.detaching = relay->detaching && !is_client_blocked(run->channel);
    follow_drain(run);
    if (relay->closing || relay_is_ready_to_detach(relay, run->channel))
        return;
    pass_both_ways(run);
    if (has_ended_cleanly(run->channel->upstream))
        tracking_on_upstream_end(&relay->tracking, &run->context);
    if (relay_is_followed(relay) && run->context.stage == DRAIN_BEGUN)
        run->context.stage = stage_of(relay, run->channel); /* The reply may just have passed. */
    follow_drain(run);
    if (was_followed && !relay_is_followed(relay))
        relay->finishing = false;
}

void relay_pump(struct relay *relay, struct channel *channel)
{
    struct stream *client = &channel->client, *upstream = channel->upstream;
    struct run run = begin_run(relay, channel);
    stream_check_error(upstream);
    stream_flush(upstream);
    stream_flush(client);
    pass_and_follow(&run);

    if (client->error == ENOMEM || upstream->error == ENOMEM) { /* No peer is to blame for that. */
        channel_cut_for_lack_of_memory(channel);
    } else if (relay->closing) {
        close_once_delivered(relay, channel);
    } else if (!relay_is_ready_to_detach(relay, channel)) {
        pass_on_ends(channel);
        close_if_over(relay, channel);
        if (can_pass(channel, TO_UPSTREAM) || can_pass(channel, TO_CLIENT))
            channel_wake(channel);
    }
}

enum wait relay_waits_for(const struct relay *relay, const struct channel *channel)
{
    const struct stream *client = &channel->client, *upstream = channel->upstream;
    if (stream_has_output(client) || stream_has_output(upstream) || client->error ||
        upstream->error || relay->closing)
        return WAIT_OUTPUT;
    if (relay->finishing)
        return relay_is_followed(relay) ? WAIT_REPLY : WAIT_UPSTREAM_END;
    bool owes_nothing =
        is_safe(tracking_exchange(&relay->tracking)) && !tracking_may_owe_reply(&relay->tracking);
    return owes_nothing || upstream->input_ended || !channel_config(channel)->expects_reply
               ? WAIT_SILENCE
               : WAIT_REPLY;
}

const char *relay_describe_wait(const struct relay *relay, char text[WAIT_TEXT_SIZE])
{
    const struct tracking *tracking = &relay->tracking;
    return relay_is_followed(relay) ? tracking->tracker->waits_for(tracking->state, text) : NULL;
}

void relay_finish(struct relay *relay, struct channel *channel)
{
    if (!relay_is_followed(relay) && channel_has_refused(channel)) {
        channel_close(channel,
                      LULL_CLOSED_BY_DRAIN); /* A FIN would make half an upload look whole. */
        return;
    }
    relay->finishing = true;
    channel_wake(channel);
    if (!relay_is_followed(relay)) {
        channel->refusing = true;
        stream_end_output(channel->upstream);
    }
}

void relay_on_end(struct relay *relay, struct channel *channel)
{
    struct run run = begin_run(relay, channel);
    tracking_stop(&relay->tracking, channel->reason == LULL_CLOSED_MOVED ? NULL : &run.context);
}
