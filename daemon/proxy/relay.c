#include "proxy/relay.h"

#include <errno.h>

#include "channel/budget.h"
#include "channel/settle.h"

/* After a read this large, the next few use splice(): a bulk stream has short reads too. */
enum { BULK_BYTES = 16 * 1024, BULK_READS = 4 };

/* ---- Passing bytes on ---- */

static bool can_pass(const struct stream *from, const struct stream *to)
{
    return stream_is_readable(from) && !stream_has_output(to);
}

static size_t copy(struct relay *relay, enum direction direction, struct stream *from,
                   struct stream *to, char *room)
{
    size_t size = stream_read(from, room, budget_read_size());
    for (size_t fed = 0; fed < size;)
        fed += relay->tracker->feed(relay->tracker_state, direction,
                                    (struct bytes){room + fed, size - fed});
    if (size > 0)
        stream_write(to, room, size);
    return size;
}

/* Passes on one read, and returns its size. */
static size_t pass(struct relay *relay, struct channel *channel, enum direction direction)
{
    struct stream *from = direction == TO_CLIENT ? channel->upstream : &channel->client;
    struct stream *to = direction == TO_CLIENT ? &channel->client : channel->upstream;
    if (to->error || to->output_ended) {
        channel_discard(channel, from);
        return 0;
    }
    if (!can_pass(from, to))
        return 0;

    struct scratch *scratch = &channel_worker(channel)->scratch;
    uint8_t *splices = &relay->splices[direction];
    size_t unseen_bytes =
        *splices > 0 ? relay->tracker->skippable_bytes(relay->tracker_state, direction) : 0;
    size_t size;
    if (unseen_bytes < BULK_BYTES)
        size = copy(relay, direction, from, to, scratch->buffer);
    else if ((size = stream_splice(from, to, scratch, MIN(unseen_bytes, budget_read_size()))) > 0)
        relay->tracker->skip(relay->tracker_state, direction, size);

    if (size >= BULK_BYTES)
        *splices = BULK_READS;
    else if (size > 0 && *splices > 0)
        --*splices;
    return size;
}

static enum exchange exchange_of(const struct relay *relay)
{
    return relay->tracker->exchange(relay->tracker_state);
}

/* After last call a client still gets its first exchange, and the reply that it is waiting for. */
static bool should_refuse(const struct relay *relay, const struct channel *channel)
{
    return channel->last_called && channel_config(channel)->expects_reply &&
           (exchange_of(relay) == EXCHANGE_ANSWERED || channel->upstream->input_ended);
}

static void pass_both_ways(struct relay *relay, struct channel *channel)
{
    pass(relay, channel, TO_CLIENT);
    channel->refusing |= should_refuse(relay, channel);
    /* Refused input is still read, since a client that is blocked in a write reads no replies. */
    if (channel->refusing)
        channel_discard(channel, &channel->client);
    else
        channel->handled_bytes += pass(relay, channel, TO_UPSTREAM);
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
    if (has_ended_cleanly(&channel->client) && !channel_has_refused(channel))
        stream_end_output(channel->upstream);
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
        channel_abort(channel, LULL_CLOSED_RESET);
    else
        channel_close(channel, relay->finishing ? LULL_CLOSED_BY_DRAIN : LULL_CLOSED_BY_PEER);
}

void relay_pump(struct relay *relay, struct channel *channel)
{
    struct stream *client = &channel->client, *upstream = channel->upstream;
    stream_check_error(upstream);
    stream_flush(upstream);
    stream_flush(client);
    pass_both_ways(relay, channel);
    if (client->error == ENOMEM || upstream->error == ENOMEM) { /* No peer is to blame for that. */
        channel_cut_for_lack_of_memory(channel);
        return;
    }
    pass_on_ends(channel);
    close_if_over(relay, channel);
    if (can_pass(client, upstream) || can_pass(upstream, client))
        channel_wake(channel);
}

/* ---- Draining ---- */

enum wait relay_waits_for(const struct relay *relay, const struct channel *channel)
{
    const struct stream *client = &channel->client, *upstream = channel->upstream;
    if (stream_has_output(client) || stream_has_output(upstream) || client->error ||
        upstream->error)
        return WAIT_OUTPUT;
    if (relay->finishing)
        return WAIT_UPSTREAM_END;
    bool owes_reply = exchange_of(relay) == EXCHANGE_PENDING && !upstream->input_ended &&
                      channel_config(channel)->expects_reply;
    return owes_reply ? WAIT_REPLY : WAIT_SILENCE;
}

void relay_finish(struct relay *relay, struct channel *channel)
{
    if (relay->tracker->goodbye && !channel->client.output_ended)
        relay->tracker->goodbye(relay->tracker_state, &channel->client.output);
    if (channel_has_refused(channel)) { /* A FIN would make half an upload look whole. */
        channel_close(channel, LULL_CLOSED_BY_DRAIN);
        return;
    }
    relay->finishing = true;
    channel->refusing = true;
    stream_end_output(channel->upstream);
    channel_wake(channel);
}
