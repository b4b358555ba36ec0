#include "module/module_channel.h"

#include <errno.h>

#include "channel/settle.h"
#include "module/close_order.h"
#include "module/dial.h"
#include "module/input.h"
#include "module/tasks.h"

enum { ROOM_POLL_MS = 2 };

static size_t channel_size(const struct service_config *config)
{
    return sizeof(lull_channel) + module_api(config)->channel_size;
}

/* ---- The state changes ahead of each callback, so that one which calls exit() is made once. ----
 */

static void check_output(lull_channel *self)
{
    struct stream *client = &self->base.client;
    stream_flush(client);
    if (self->full && !stream_has_output(client)) {
        self->full = false;
        if (!client->error)
            MODULE_CALL(module_of(&self->base), on_writable, self);
    }
}

static void check_room(lull_channel *self)
{
    if (!self->crowded)
        return;
    if (tasks_are_crowded(self->crowded)) {
        channel_wake_by(&self->base, channel_now_ms(&self->base) + ROOM_POLL_MS);
        return;
    }
    self->crowded = NULL;
    if (self->needs_room) {
        self->needs_room = false;
        module_of(&self->base)->on_room(self);
    }
}

static void check_timer(lull_channel *self)
{
    if (self->timer_ms && self->base.phase == CHANNEL_OPEN &&
        channel_has_reached(&self->base, self->timer_ms)) {
        self->timer_ms = 0;
        MODULE_CALL(module_of(&self->base), on_timer, self);
    }
}

static void check_drain(lull_channel *self)
{
    struct channel *channel = &self->base;
    if (channel->phase == CHANNEL_OPEN && !self->knows_drain && !self->ending &&
        !channel->outbound && settle_is_time_for_goodbye(channel)) {
        self->knows_drain = true;
        MODULE_CALL(module_of(channel), on_drain, self);
    }
}

/* ---- Ending ---- */

static bool is_drained(const lull_channel *self)
{
    const struct channel *channel = &self->base;
    if (channel->outbound)
        return channel_is_draining(channel);
    return self->settled ||
           (channel->refusing && (input_is_framed(channel) || channel->client.input_ended));
}

static void close_for_drain(lull_channel *self)
{
    struct channel *channel = &self->base;
    if (!close_order_allows(self))
        return;
    if (!self->knows_closing) {
        self->knows_closing = channel->refusing = true;
        MODULE_CALL(module_of(channel), on_closing, self);
    }
    if (module_channel_is_busy(self))
        return;
    if (!channel->connecting)
        channel_close(channel, LULL_CLOSED_BY_DRAIN);
    else if (!stream_has_output(&channel->client))
        channel_end(channel, LULL_CLOSED_BY_DRAIN, true);
}

static void close_if_done(lull_channel *self)
{
    struct channel *channel = &self->base;
    if (channel->phase != CHANNEL_OPEN || module_channel_is_busy(self))
        return;
    if ((self->ending || channel->refusing) && (self->closes_last || self->full))
        channel_set_inactive(channel);
    if (self->full)
        return;
    if (self->ending && !channel->connecting)
        channel_close(channel, self->ending);
    else if (is_drained(self))
        close_for_drain(self);
}

/* ---- The channel ---- */

static void open_channel(struct channel *channel, const union endpoint *destination)
{
    (void)destination;
    module_service_of(channel_service(channel))->clients++;
    MODULE_CALL(module_of(channel), on_open, module_channel_of(channel));
}

static void pump_connected(lull_channel *self)
{
    struct stream *client = &self->base.client;
    check_output(self);
    input_take(self);
    check_timer(self); /* After the input, which may have come in time. */
    check_drain(self);
    stream_flush(client);
    input_check_end(self);
    stream_flush(client);
    close_if_done(self);
    if (input_is_ready(self) || (self->full && !stream_has_output(client)))
        channel_wake(&self->base);
}

static void pump(struct channel *channel)
{
    lull_channel *self = module_channel_of(channel);
    if (!channel->opened) { /* Its on_restore called exit(). */
        channel_abort(channel, LULL_CLOSED_CUT);
        return;
    }
    self->yielded = false;
    if (channel->outbound)
        close_order_check_resumed(self);
    check_room(self);
    if (channel->connecting)
        dial_pump(self);
    if (channel->connecting) {
        check_timer(self);
        close_if_done(self);
    } else {
        pump_connected(self);
    }
    channel->throttled = input_is_held_back(self) || self->waits_for_others;
}

static enum wait waits_for(const struct channel *channel)
{
    const lull_channel *self = module_channel_of(channel);
    if (channel->connecting)
        return WAIT_CONNECT;
    if (stream_has_output(&channel->client) || self->full)
        return WAIT_OUTPUT;
    if (self->replies_owed && channel_config(channel)->expects_reply)
        return WAIT_REPLY;
    if (module_channel_is_busy(self))
        return WAIT_WORK;
    if (is_drained(self) && (self->closes_last || channel->outbound))
        return WAIT_OTHERS;
    if (buffer_size(&channel->input) > 0 && !input_may_end_early(self))
        return self->paused || self->crowded || self->yielded ? WAIT_WORK : WAIT_MESSAGE;
    return WAIT_SILENCE;
}

static void finish(struct channel *channel)
{
    lull_channel *self = module_channel_of(channel);
    self->settled = true;
    if (buffer_size(&channel->input) > 0)
        input_take(self);
    channel->refusing = true;
    close_if_done(self);
    channel->throttled = self->waits_for_others;
}

static void undo_settings(lull_channel *self)
{
    dial_free(self);
    module_channel_set_closes_last(self, false);
}

static void on_end(struct channel *channel)
{
    lull_channel *self = module_channel_of(channel);
    throttle_leave(throttle_of(channel_worker(channel)), &self->turn);
    undo_settings(self);
    if (channel->outbound) {
        MODULE_CALL(module_of(channel), on_close, self, channel->reason);
        return;
    }
    tasks_begin_on_close(channel_service(channel));
    channel_set_inactive(channel);
    module_service_of(channel_service(channel))->clients--;
    MODULE_CALL(module_of(channel), on_close, self, channel->reason);
    tasks_end_current();
}

/* ---- Handing over ---- */

static const char *why_busy(const struct channel *channel)
{
    const lull_channel *self = module_channel_of(channel);
    if (self->replies_owed && !(module_of(channel)->flags & LULL_SAVES_OWED))
        return "a reply is still owed";
    if (self->work || self->needs_room)
        return "a channel still has work in progress";
    return stream_is_open(&channel->client) ? NULL : "an outbound channel has no socket yet";
}

static int save(struct channel *channel, struct buffer *fields)
{
    lull_channel *self = module_channel_of(channel);
    if (why_busy(channel))
        return -EAGAIN;

    struct buffer state = {0};
    self->saving = &state;
    int result = module_of(channel)->on_save(self);
    self->saving = NULL;
    field_put_number(fields, TAG_REPLIES_OWED, self->replies_owed);
    field_put_number(fields, TAG_ENDING, self->ending);
    field_put_number(fields, TAG_FULL, self->full);
    field_put_bytes(fields, TAG_MODULE_STATE, buffer_bytes(&state));
    field_put_number(fields, TAG_TIMER_MS, self->timer_ms);
    field_put_number(fields, TAG_HIGH_WATER_BYTES, self->high_water_bytes);
    field_put_number(fields, TAG_CLOSES_LAST, self->closes_last);
    field_put_number(fields, TAG_OUTBOUND, channel->outbound);
    field_put_text(fields, TAG_CONNECTING_TO, dial_address(self));
    field_put_number(fields, TAG_SKIP_BYTES, input_bytes_to_skip(self));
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
    self->timer_ms = field_get_number(&fields, TAG_TIMER_MS, INT64_MAX);
    self->high_water_bytes = (uint32_t)field_get_number(&fields, TAG_HIGH_WATER_BYTES, UINT32_MAX);
    bool closes_last = field_get_number(&fields, TAG_CLOSES_LAST, 1);
    self->scan.state = (size_t)field_get_number(&fields, TAG_SKIP_BYTES, UINT32_MAX);
    bool outbound = field_get_number(&fields, TAG_OUTBOUND, 1);
    char address[TARGET_TEXT_SIZE];
    field_get_text(&fields, TAG_CONNECTING_TO, address, sizeof address);
    struct bytes state = field_get_bytes(&fields, TAG_MODULE_STATE);
    if (fields.failed)
        return -EBADMSG;

    module_channel_set_closes_last(self, closes_last);
    int result = outbound ? dial_restore(self, address) : 0;
    if (result == 0)
        result = module_of(channel)->on_restore(self, state.data, state.size);
    if (result < 0)
        undo_settings(self);
    else
        module_service_of(channel_service(channel))->clients += !outbound;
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
    .why_busy = why_busy,
    .save = save,
    .restore = restore,
};
