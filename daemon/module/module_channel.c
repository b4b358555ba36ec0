#include "module/module_channel.h"

#include <errno.h>

#include "base/quantity.h"
#include "channel/budget.h"
#include "channel/settle.h"
#include "module/module.h"
#include "module/settings.h"
#include "protocol/framing.h"

enum { TURN_MS = 5 }; /* After this long a backlog of messages gives way to the other channels. */

/* Messages on their way to the module. */
struct delivery {
    lull_channel *self;
    struct bytes input;
    size_t used;
};

static _Thread_local struct delivery *current_delivery;

static lull_channel *module_channel_of(const struct channel *channel)
{
    return CONTAINER_OF(channel, lull_channel, base);
}

static const struct lull_module *module_of(const struct channel *channel)
{
    return module_api(channel_config(channel));
}

static const struct framing *framing_of(const struct channel *channel)
{
    return &module_settings_of(channel_config(channel))->framing;
}

static size_t channel_size(const struct service_config *config)
{
    return sizeof(lull_channel) + module_api(config)->channel_size;
}

/* ---- Input ---- */

static bool is_framed(const struct channel *channel)
{
    return framing_of(channel)->type != FRAMING_NONE;
}

/* The one place that decides whether to read. */
static bool takes_messages(const lull_channel *self)
{
    const struct channel *channel = &self->base;
    return channel->phase == CHANNEL_OPEN && channel->move == CHANNEL_STAYS && !channel->refusing &&
           !self->ending && !self->paused && !self->yielded &&
           !stream_is_backed_up(&channel->client);
}

/*
 * After last call a client still gets its first exchange. With framing it also gets the messages
 * that had begun to arrive, and without, it is read for as long as a reply is owed. The rest is
 * refused.
 */
static void refuse_if_due(lull_channel *self)
{
    struct channel *channel = &self->base;
    if (channel->last_called && channel_config(channel)->expects_reply &&
        channel->handled_bytes > 0)
        channel->refusing |= is_framed(channel) ? channel->handled_bytes >= channel->last_call_bytes
                                                : self->replies_owed == 0;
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
        struct frame frame;
        enum frame_result result = framing_next(framing_of(channel), rest, &self->scanned, &frame);
        if (result != FRAME_COMPLETE) {
            if (result != FRAME_INCOMPLETE)
                reject_frame(self, result);
            break;
        }
        delivery.used += frame.size;
        channel->handled_bytes += frame.size;
        channel_count(channel, COUNTER_MESSAGES);
        module_of(channel)->on_message(self, frame.message.data, frame.message.size);
        refuse_if_due(self);
        self->yielded =
            delivery.used < input.size && clock_now_ms() > channel_now_ms(channel) + TURN_MS;
    }
    current_delivery = NULL;
    keep_the_rest(&delivery);
}

void module_channel_abandon_current(void)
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

static void take_input(lull_channel *self)
{
    struct channel *channel = &self->base;
    uint64_t handled_bytes = channel->handled_bytes;
    refuse_if_due(self);
    deliver_kept_input(self);
    if (may_read(self))
        read_input(self);
    /* A paused channel keeps its turn, or each pause would let in a new set of half messages. */
    if (channel->handled_bytes > handled_bytes ||
        (!takes_messages(self) && !(self->paused && self->turn.granted)))
        throttle_leave(throttle_of(channel_worker(channel)), &self->turn);
    /* Refused input is still read, since a client that is blocked in a write reads no replies. */
    if (self->ending || channel->refusing) {
        buffer_free(&channel->input);
        channel_discard(channel, &channel->client);
    }
}

/* ---- Ending ---- */

static void check_input_end(lull_channel *self)
{
    struct channel *channel = &self->base;
    const struct stream *client = &channel->client;
    bool all_handled = client->input_ended && takes_messages(self);

    if (client->error) {
        bool one_way = !channel_config(channel)->expects_reply;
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

static void close_if_done(lull_channel *self)
{
    struct channel *channel = &self->base;
    if (self->replies_owed || self->work || self->full)
        return;
    if (self->ending)
        channel_close(channel, self->ending);
    else if (channel->refusing && (is_framed(channel) || channel->client.input_ended))
        channel_close(channel, LULL_CLOSED_BY_DRAIN);
}

/* ---- The channel ---- */

static void open_channel(struct channel *channel, const union endpoint *destination)
{
    (void)destination;
    MODULE_CALL(module_of(channel), on_open, module_channel_of(channel));
}

/* The state changes ahead of each callback, so that one which calls exit() is not made again. */
static void pump(struct channel *channel)
{
    lull_channel *self = module_channel_of(channel);
    struct stream *client = &channel->client;
    if (!channel->opened) { /* Its on_restore called exit(). */
        channel_abort(channel, LULL_CLOSED_CUT);
        return;
    }
    self->yielded = false;

    stream_flush(client);
    if (self->full && !stream_has_output(client)) {
        self->full = false;
        if (!client->error)
            MODULE_CALL(module_of(channel), on_writable, self);
    }
    take_input(self);
    if (channel->phase == CHANNEL_OPEN && !self->knows_drain && !self->ending &&
        settle_is_time_for_goodbye(channel)) {
        self->knows_drain = true;
        MODULE_CALL(module_of(channel), on_drain, self);
    }
    stream_flush(client);
    check_input_end(self);
    stream_flush(client);
    close_if_done(self);

    if (self->yielded || may_read(self) || (self->full && !stream_has_output(client)))
        channel_wake(channel);
    channel->throttled = throttle_is_waiting(&self->turn) ||
                         (self->paused && !stream_is_backed_up(client) &&
                          (stream_is_readable(client) || buffer_size(&channel->input) > 0));
}

static enum wait waits_for(const struct channel *channel)
{
    const lull_channel *self = module_channel_of(channel);
    if (stream_has_output(&channel->client) || self->full)
        return WAIT_OUTPUT;
    if (self->replies_owed && channel_config(channel)->expects_reply)
        return WAIT_REPLY;
    if (self->replies_owed || self->work)
        return WAIT_WORK;
    if (buffer_size(&channel->input) > 0)
        return self->paused || self->yielded ? WAIT_WORK : WAIT_MESSAGE;
    return WAIT_SILENCE;
}

static void finish(struct channel *channel)
{
    channel_close(channel, LULL_CLOSED_BY_DRAIN);
}

static void on_end(struct channel *channel)
{
    throttle_leave(throttle_of(channel_worker(channel)), &module_channel_of(channel)->turn);
    MODULE_CALL(module_of(channel), on_close, module_channel_of(channel), channel->reason);
}

/* ---- Handing over ---- */

static int save(struct channel *channel, struct buffer *fields)
{
    lull_channel *self = module_channel_of(channel);
    const struct lull_module *module = module_of(channel);
    if (self->work || (self->replies_owed && !(module->flags & LULL_SAVES_OWED)))
        return -EAGAIN;

    struct buffer state = {0};
    self->saving = &state;
    int result = module->on_save(self);
    self->saving = NULL;
    field_put_number(fields, TAG_REPLIES_OWED, self->replies_owed);
    field_put_number(fields, TAG_ENDING, self->ending);
    field_put_number(fields, TAG_FULL, self->full);
    field_put_bytes(fields, TAG_MODULE_STATE, buffer_bytes(&state));
    fields->failed |= state.failed;
    buffer_free(&state);
    /* The caller would try again after -EAGAIN, and on_save is to be called only once. */
    return result == -EAGAIN || (result == 0 && self->work) ? -EBUSY : MIN(result, 0);
}

static int restore(struct channel *channel, struct record fields)
{
    lull_channel *self = module_channel_of(channel);
    self->replies_owed = (uint32_t)field_get_number(&fields, TAG_REPLIES_OWED, UINT32_MAX);
    self->ending = (enum lull_reason)field_get_number(&fields, TAG_ENDING, LULL_CLOSED_REFUSED);
    self->full = field_get_number(&fields, TAG_FULL, 1);
    struct bytes state = field_get_bytes(&fields, TAG_MODULE_STATE);
    int result =
        fields.failed ? -EBADMSG : module_of(channel)->on_restore(self, state.data, state.size);
    return MIN(result, 0);
}

const struct channel_ops module_channel_ops = {
    .size = channel_size,
    .default_times = settle_usual_times,
    .open = open_channel,
    .pump = pump,
    .waits_for = waits_for,
    .finish = finish,
    .on_end = on_end,
    .save = save,
    .restore = restore,
};
