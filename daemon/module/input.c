#include "module/input.h"

#include "base/quantity.h"
#include "channel/budget.h"
#include "module/close_order.h"
#include "module/settings.h"
#include "protocol/framing.h"
#include "protocol/syslog.h"

enum { TURN_MS = 5 }; /* After this long a backlog of messages gives way to the other channels. */

/* Messages on their way to the module. */
struct delivery {
    lull_channel *self;
    struct bytes input;
    size_t used;
};

static _Thread_local struct delivery *current_delivery;

static const struct framing *framing_of(const struct channel *channel)
{
    return &module_settings_of(channel_config(channel))->framing;
}

bool input_is_framed(const struct channel *channel)
{
    return framing_of(channel)->type != FRAMING_NONE;
}

/* An outbound channel is read even so, since its server may not read until it has been. */
static bool waits_for_reader(const lull_channel *self)
{
    return !self->base.outbound && module_channel_is_backed_up(self);
}

static bool is_paused(const lull_channel *self)
{
    return self->paused || self->crowded ||
           (self->base.service_worker->pause != PAUSE_NONE && !self->base.outbound);
}

/* The one place that decides whether to read. */
static bool takes_messages(const lull_channel *self)
{
    const struct channel *channel = &self->base;
    return channel->phase == CHANNEL_OPEN && channel->move == CHANNEL_STAYS && !channel->refusing &&
           !self->ending && !self->yielded && !is_paused(self) && !waits_for_reader(self);
}

/*
 * After last call a client still gets its first exchange. With framing it also gets the messages
 * that had begun to arrive, and without, it is read for as long as a reply is owed. The rest is
 * refused. One that closes last holds up the rest, so it is not waited for to speak or to read.
 */
static void refuse_if_due(lull_channel *self)
{
    struct channel *channel = &self->base;
    if (!channel->last_called || !channel_config(channel)->expects_reply)
        return;
    if (channel->handled_bytes > 0 || (self->closes_last && channel->last_call_bytes == 0))
        channel->refusing |= input_is_framed(channel)
                                 ? channel->handled_bytes >= channel->last_call_bytes
                                 : self->replies_owed == 0;
    channel->refusing |=
        (self->closes_last && waits_for_reader(self)) || close_order_is_out_of_patience(self);
}

static enum frame_result find_own_frame(lull_channel *self, struct bytes input, struct frame *frame)
{
    int64_t size = module_of(&self->base)->on_frame(self, input.data, input.size, &self->scan);
    enum frame_result result = framing_judge_size(framing_of(&self->base), input, size, frame);
    if (result == FRAME_COMPLETE)
        self->scan = (struct lull_scan){0};
    return result;
}

static enum frame_result find_syslog_frame(lull_channel *self, struct bytes input,
                                           struct frame *frame)
{
    const struct framing *framing = framing_of(&self->base);
    const struct stream *client = &self->base.client;
    enum frame_result result =
        syslog_next(framing, input, client->input_ended && !client->error, &self->scan, frame);
    if (result != FRAME_INCOMPLETE || !self->settled)
        return result;
    result = syslog_next(framing, input, true, &self->scan, frame);
    return result == FRAME_COMPLETE ? FRAME_TRUNCATED : result;
}

static enum frame_result find_frame(lull_channel *self, struct bytes input, struct frame *frame)
{
    const struct framing *framing = framing_of(&self->base);
    if (framing->type == FRAMING_OWN)
        return find_own_frame(self, input, frame);
    if (framing->type == FRAMING_SYSLOG)
        return find_syslog_frame(self, input, frame);
    return framing_next(framing, input, &self->scan.offset, frame);
}

static void count_truncated(struct channel *channel, size_t size)
{
    char peer[ENDPOINT_TEXT_SIZE];
    log_warning("%s: a message from %s was truncated to %zu bytes: it is longer than max_message, "
                "or its end did not come",
                channel_service(channel)->name, endpoint_format(&channel->peer, peer), size);
    channel_count(channel, COUNTER_TRUNCATED);
}

static void reject_frame(lull_channel *self, enum frame_result result)
{
    struct channel *channel = &self->base;
    char limit[QUANTITY_TEXT_SIZE];
    if (result == FRAME_TOO_LONG)
        channel_warn(channel, "a message is longer than max_message (%s)",
                     quantity_format_size(framing_of(channel)->max_message_bytes, limit));
    else
        channel_warn(channel, "the framing is malformed");
    self->ending = LULL_CLOSED_REFUSED;
}

static bool keep_input(struct channel *channel, const char *data, size_t size)
{
    if (buffer_append(&channel->input, data, size) == 0)
        return true;
    channel_cut_for_lack_of_memory(channel);
    return false;
}

static void keep_the_rest(const struct delivery *delivery)
{
    struct channel *channel = &delivery->self->base;
    struct bytes input = delivery->input;
    if (buffer_size(&channel->input) == 0)
        keep_input(channel, input.data + delivery->used, input.size - delivery->used);
    else if (delivery->used > 0)
        buffer_consume(&channel->input, delivery->used);
}

/* `input` is all that is unhandled: the channel's kept input, or if it has none, a fresh read. */
static void deliver(lull_channel *self, struct bytes input)
{
    struct channel *channel = &self->base;
    struct delivery delivery = {self, input, 0};
    current_delivery = &delivery;
    while (delivery.used < input.size && takes_messages(self)) {
        struct bytes rest = {input.data + delivery.used, input.size - delivery.used};
        struct frame frame = {0};
        enum frame_result result = find_frame(self, rest, &frame);
        if (result == FRAME_TOO_LONG || result == FRAME_MALFORMED)
            reject_frame(self, result);
        if (self->ending || result == FRAME_INCOMPLETE)
            break;
        delivery.used += frame.size;
        channel->handled_bytes += frame.size;
        if (result == FRAME_TRUNCATED)
            count_truncated(channel, frame.message.size);
        if (result != FRAME_SKIPPED) {
            channel_count(channel, COUNTER_MESSAGES);
            module_of(channel)->on_message(self, frame.message.data, frame.message.size);
        }
        refuse_if_due(self);
        self->yielded =
            delivery.used < input.size && clock_now_ms() > channel_now_ms(channel) + TURN_MS;
    }
    current_delivery = NULL;
    keep_the_rest(&delivery);
}

void input_abandon_current(void)
{
    if (current_delivery)
        keep_the_rest(current_delivery);
    current_delivery = NULL;
}

static void deliver_kept_input(lull_channel *self)
{
    const struct buffer *input = &self->base.input;
    if (buffer_size(input) > 0)
        deliver(self, (struct bytes){buffer_data(input), buffer_size(input)});
}

static bool may_read(lull_channel *self)
{
    struct channel *channel = &self->base;
    return takes_messages(self) && stream_is_readable(&channel->client) &&
           throttle_may_read(throttle_of(channel_worker(channel)), &self->turn, &channel->job,
                             buffer_size(&channel->input),
                             (size_t)framing_of(channel)->max_message_bytes);
}

/* Messages are handled straight from the worker's buffer; only a remainder is kept. */
static void read_input(lull_channel *self)
{
    struct channel *channel = &self->base;
    char *data = channel_worker(channel)->scratch.buffer;
    size_t size = stream_read(&channel->client, data, budget_read_size());
    throttle_note_read(throttle_of(channel_worker(channel)), &self->turn, size);
    if (buffer_size(&channel->input) == 0)
        deliver(self, (struct bytes){data, size});
    else if (keep_input(channel, data, size))
        deliver_kept_input(self);
}

void input_take(lull_channel *self)
{
    struct channel *channel = &self->base;
    uint64_t handled_bytes = channel->handled_bytes;
    refuse_if_due(self);
    deliver_kept_input(self);
    if (may_read(self))
        read_input(self);
    /* A paused channel keeps its turn, or each pause would let in a new set of half messages. */
    if (channel->handled_bytes > handled_bytes ||
        (!takes_messages(self) && !(is_paused(self) && self->turn.granted)))
        throttle_leave(throttle_of(channel_worker(channel)), &self->turn);
    /* Refused input is still read, since a client that is blocked in a write reads no replies. */
    if (self->ending || channel->refusing) {
        buffer_free(&channel->input);
        channel_discard(channel, &channel->client);
    }
}

void input_check_end(lull_channel *self)
{
    struct channel *channel = &self->base;
    const struct stream *client = &channel->client;
    bool all_handled = client->input_ended && takes_messages(self);

    if (client->error) {
        bool one_way = !channel_config(channel)->expects_reply || channel->outbound;
        if (all_handled || self->ending || channel->refusing || (self->paused && !one_way))
            channel_abort(channel, LULL_CLOSED_RESET);
    } else if (all_handled && buffer_size(&channel->input) > 0) {
        channel_warn(channel, "its input ended in the middle of a message");
        buffer_free(&channel->input);
        self->ending = LULL_CLOSED_REFUSED; /* A clean end would say that all was handled. */
    } else if (all_handled) {
        self->ending = LULL_CLOSED_BY_PEER;
        MODULE_CALL(module_of(channel), on_input_end, self);
    }
}

bool input_may_end_early(const lull_channel *self)
{
    return framing_of(&self->base)->type == FRAMING_SYSLOG && self->base.last_called &&
           takes_messages(self);
}

bool input_is_ready(lull_channel *self)
{
    return self->yielded || may_read(self);
}

bool input_is_held_back(const lull_channel *self)
{
    const struct channel *channel = &self->base;
    return throttle_is_waiting(&self->turn) ||
           (is_paused(self) && !waits_for_reader(self) &&
            (stream_is_readable(&channel->client) || buffer_size(&channel->input) > 0));
}

size_t input_bytes_to_skip(const lull_channel *self)
{
    return framing_of(&self->base)->type == FRAMING_SYSLOG ? self->scan.state : 0;
}
