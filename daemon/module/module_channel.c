#include "module/module_channel.h"

#include <errno.h>
#include <stdlib.h>

#include "base/quantity.h"
#include "channel/budget.h"
#include "handover/batch.h"
#include "protocol/framing.h"

/* Makes an optional callback. */
#define CALL(module, callback, ...) ((module)->callback ? (module)->callback(__VA_ARGS__) : (void)0)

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
    return channel->service_worker->config->module;
}

/* ---- The service ---- */

static size_t channel_size(const struct service_config *config)
{
    return sizeof(lull_channel) + config->module->channel_size;
}

static bool can_move(const struct service_config *config)
{
    return config->module->on_save != NULL;
}

static int start(struct service *service)
{
    const struct lull_module *module = service->origin->module;
    if (!(service->state = calloc(1, MAX(module->service_size, 1))))
        return -ENOMEM;
    for (size_t i = 0; i < workers.group.count; i++)
        if (!(service->workers[i].state = calloc(1, MAX(module->loop_size, 1))))
            return -ENOMEM;
    int result = module->on_start ? module->on_start((lull_service *)service) : 0;
    return MIN(result, 0);
}

static void reloaded(struct service *service)
{
    CALL(service->origin->module, on_reload, (lull_service *)service);
}

static void stop(struct service *service)
{
    CALL(service->origin->module, on_stop, (lull_service *)service);
}

static void on_worker_start(struct service_worker *service_worker)
{
    CALL(service_worker->config->module, on_loop_start, (lull_loop *)service_worker);
}

/* ---- Input ---- */

static bool is_framed(const struct channel *channel)
{
    return channel->service_worker->config->framing != FRAMING_NONE;
}

/* The one place that decides whether to read. */
static bool takes_messages(const lull_channel *self)
{
    const struct channel *channel = &self->base;
    return channel->phase == CHANNEL_OPEN && channel->move == CHANNEL_STAYS && !channel->refusing &&
           !self->ending && !self->paused && !self->yielded &&
           !stream_is_backed_up(&channel->client);
}

/* After last call: the first exchange, then what had arrived or is needed for a reply. */
static void refuse_if_due(lull_channel *self)
{
    struct channel *channel = &self->base;
    if (channel->last_called && channel->service_worker->config->expects_reply &&
        channel->handled_bytes > 0)
        channel->refusing |= is_framed(channel) ? channel->handled_bytes >= channel->last_call_bytes
                                                : self->replies_owed == 0;
}

static void reject_frame(lull_channel *self, enum frame_result result)
{
    struct channel *channel = &self->base;
    char limit[QUANTITY_TEXT_SIZE];
    if (result == FRAME_TOO_LONG)
        channel_warn(
            channel, "a message is longer than max_message (%s)",
            quantity_format_size(channel->service_worker->config->max_message_bytes, limit));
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
        enum frame_result result =
            framing_next(channel->service_worker->config, rest, &self->scanned, &frame);
        if (result != FRAME_COMPLETE) {
            if (result != FRAME_INCOMPLETE)
                reject_frame(self, result);
            break;
        }
        delivery.used += frame.size;
        channel->handled_bytes += frame.size;
        counters_add(&channel->service_worker->counters, COUNTER_MESSAGES, 1);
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

static struct throttle *throttle_of(const struct channel *channel)
{
    return &channel->service_worker->worker->throttle;
}

static bool may_read(lull_channel *self)
{
    struct channel *channel = &self->base;
    return takes_messages(self) && stream_is_readable(&channel->client) &&
           throttle_may_read(throttle_of(channel), &self->turn, &channel->job,
                             buffer_size(&channel->input),
                             (size_t)channel->service_worker->config->max_message_bytes);
}

/* Messages are handled straight from the worker's buffer; only a remainder is kept. */
static void read_input(lull_channel *self)
{
    struct channel *channel = &self->base;
    char *data = channel->service_worker->worker->scratch.buffer;
    size_t size = stream_read(&channel->client, data, budget_read_size());
    throttle_note_read(throttle_of(channel), &self->turn, size);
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
        throttle_leave(throttle_of(channel), &self->turn);
    if (self->ending || channel->refusing) { /* A client stuck in a write reads no replies. */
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
        bool one_way = !channel->service_worker->config->expects_reply;
        if (all_handled || self->ending || channel->refusing || (self->paused && !one_way))
            channel_abort(channel, LULL_CLOSED_RESET);
    } else if (all_handled && buffer_size(&channel->input) > 0) {
        channel_warn(channel, "its input ended in the middle of a message");
        buffer_free(&channel->input);
        self->ending = LULL_CLOSED_REFUSED; /* A clean end would say that all was handled. */
    } else if (all_handled) {
        self->ending = LULL_CLOSED_BY_PEER;
        CALL(module_of(channel), on_input_end, self);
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
    CALL(module_of(channel), on_open, module_channel_of(channel));
}

/* Each fact is noted ahead of its callback, so one that calls exit() is not made again. */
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
            CALL(module_of(channel), on_writable, self);
    }
    take_input(self);
    if (channel_is_draining(channel) && channel->phase == CHANNEL_OPEN && !self->knows_drain &&
        !self->ending) {
        self->knows_drain = true;
        CALL(module_of(channel), on_drain, self);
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
    if (self->replies_owed && channel->service_worker->config->expects_reply)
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
    throttle_leave(throttle_of(channel), &module_channel_of(channel)->turn);
    CALL(module_of(channel), on_close, module_channel_of(channel), channel->reason);
}

static int save(struct channel *channel, struct saved_channel *saved, struct buffer *state)
{
    lull_channel *self = module_channel_of(channel);
    const struct lull_module *module = module_of(channel);
    if (self->work || (self->replies_owed && !(module->flags & LULL_SAVES_OWED)))
        return -EAGAIN;

    self->saving = state;
    int result = module->on_save(self);
    self->saving = NULL;
    saved->replies_owed = self->replies_owed;
    saved->ending = self->ending;
    saved->full = self->full;
    if (result == 0 && self->work)
        return -EBUSY;
    return result == -EAGAIN ? -EBUSY : MIN(result, 0);
}

static int restore(struct channel *channel, const struct saved_channel *saved)
{
    lull_channel *self = module_channel_of(channel);
    self->replies_owed = saved->replies_owed;
    self->ending = saved->ending;
    self->full = saved->full;
    int result = module_of(channel)->on_restore(self, saved->state.data, saved->state.size);
    return MIN(result, 0);
}

const struct kind module_channel_ops = {
    .descriptors = 1,
    .channel_size = channel_size,
    .can_move = can_move,
    .start = start,
    .reloaded = reloaded,
    .stop = stop,
    .on_worker_start = on_worker_start,
    .open = open_channel,
    .pump = pump,
    .waits_for = waits_for,
    .finish = finish,
    .on_end = on_end,
    .save = save,
    .restore = restore,
};
