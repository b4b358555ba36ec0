/* lull.h: channels, references and the hand-over. */
#include <errno.h>

#include "base/quantity.h"
#include "channel/settle.h"
#include "io/tls.h"
#include "module/handles.h"
#include "module/settings.h"
#include "protocol/framing.h"

enum {
    SMALL_WRITE_BYTES = 4096, /* These are gathered, so that many replies cost one system call. */
    GATHERED_BYTES_MAX = 64 * 1024,
    SAVED_BYTES_MAX = 16 * 1024 * 1024,
    SAVED_SERVICE_BYTES_MAX = 1024 * 1024 * 1024,
};

_Static_assert(LULL_PEER_SIZE >= ENDPOINT_TEXT_SIZE, "lull_peer() must have room");

void *lull_channel_state(lull_channel *channel)
{
    return channel->state;
}

lull_loop *lull_channel_loop(lull_channel *channel)
{
    return (lull_loop *)channel->base.service_worker;
}

const char *lull_peer(lull_channel *channel, char text[LULL_PEER_SIZE])
{
    return endpoint_format(&channel->base.peer, text);
}

const char *lull_tls(lull_channel *channel, enum lull_tls_item item)
{
    const struct tls_connection *tls = service_worker_is_current(channel->base.service_worker)
                                           ? tls_connection_of(&channel->base.client.transport)
                                           : NULL;
    if (tls && item == LULL_TLS_SERVER_NAME)
        return tls_connection_server_name(tls);
    return tls && item == LULL_TLS_PROTOCOL ? tls_connection_protocol(tls) : NULL;
}

static int check_access(const lull_channel *self)
{
    if (!service_worker_is_current(self->base.service_worker))
        return -EPERM;
    return self->base.move == CHANNEL_FROZEN ? -EBUSY : 0;
}

/* For a call that is about to change the channel's state, which its job must then act on. */
static int begin_change(lull_channel *self)
{
    int result = check_access(self);
    if (result == 0)
        channel_wake(&self->base);
    return result;
}

static bool takes_output(const lull_channel *self)
{
    const struct channel *channel = &self->base;
    bool done = self->ending == LULL_CLOSED_BY_HANDLER && !self->replies_owed && !self->work &&
                !self->in_task;
    return channel->phase == CHANNEL_OPEN && !channel->client.error &&
           !channel->client.output_ended && !done;
}

static int put(lull_channel *self, const struct envelope *envelope, struct bytes body)
{
    struct channel *channel = &self->base;
    struct stream *client = &channel->client;
    if (!takes_output(self))
        return -EPIPE;

    int64_t limit_bytes = module_settings_of(channel_config(channel))->max_output_bytes;
    if (body.size > (size_t)limit_bytes ||
        buffer_size(&client->output) > (size_t)limit_bytes - body.size) {
        char limit[QUANTITY_TEXT_SIZE];
        channel_warn(channel, "its unsent output is past max_output (%s)",
                     quantity_format_size(limit_bytes, limit));
        settle_enforce_limit(channel, LULL_CLOSED_REFUSED);
        return -ENOBUFS;
    }

    stream_queue(client, envelope->prefix, envelope->prefix_size);
    if (body.size < SMALL_WRITE_BYTES || channel->connecting)
        stream_queue(client, body.data, body.size);
    else
        stream_write(client, body.data, body.size);
    stream_queue(client, envelope->suffix.data, envelope->suffix.size);
    if (buffer_size(&client->output) >= GATHERED_BYTES_MAX && !channel->connecting)
        stream_flush(client);

    if (client->error == ENOMEM) {
        channel_cut_for_lack_of_memory(channel);
        return -ENOMEM;
    }
    if (channel_worker(channel)->current != channel || self->saving)
        channel_wake(channel);
    if (!module_channel_is_backed_up(self))
        return 0;
    self->full = true;
    return LULL_FULL;
}

int lull_write(lull_channel *channel, const void *data, size_t size)
{
    static const struct envelope none;
    int result = check_access(channel);
    return result < 0 ? result : put(channel, &none, (struct bytes){data, size});
}

int lull_send(lull_channel *channel, const void *message, size_t size)
{
    struct envelope envelope;
    struct bytes body = {message, size};
    int result = check_access(channel);
    if (result == 0)
        result = framing_envelope(&module_settings_of(channel_config(&channel->base))->framing,
                                  body, &envelope);
    return result < 0 ? result : put(channel, &envelope, body);
}

int64_t lull_unsent(lull_channel *channel)
{
    if (!service_worker_is_current(channel->base.service_worker))
        return -EPERM;
    return (int64_t)buffer_size(&channel->base.client.output);
}

int lull_set_high_water(lull_channel *channel, size_t bytes)
{
    int result = begin_change(channel);
    if (result == 0)
        channel->high_water_bytes = (uint32_t)MIN(bytes, UINT32_MAX);
    return result;
}

int lull_set_timer(lull_channel *channel, uint64_t delay_ms)
{
    int result = module_of(&channel->base)->on_timer ? check_access(channel) : -EINVAL;
    if (result < 0)
        return result;
    channel->timer_ms = delay_ms ? clock_after_ms(delay_ms) : 0;
    if (delay_ms && channel->base.phase != CHANNEL_ENDED)
        channel_wake_by(&channel->base, channel->timer_ms);
    return 0;
}

int lull_set_closes_last(lull_channel *channel, bool last)
{
    int result = channel_config(&channel->base)->expects_reply ? begin_change(channel) : -EINVAL;
    if (result == 0 && channel->base.phase != CHANNEL_ENDED)
        module_channel_set_closes_last(channel, last);
    return result;
}

int lull_close(lull_channel *channel)
{
    int result = begin_change(channel);
    if (result == 0 && !channel->ending)
        channel->ending = LULL_CLOSED_BY_HANDLER;
    return result;
}

int lull_abort(lull_channel *channel)
{
    int result = check_access(channel);
    if (result < 0)
        return result;
    /* Giving up on an owed reply in a drain, or because tasks are refused, must be reported. */
    const struct service_worker *service_worker = channel->base.service_worker;
    if ((channel->replies_owed > 0 && settle_is_under_drain(&channel->base)) ||
        service_worker->worker->loop->state >= LOOP_SHUT_DOWN ||
        service_refuses_tasks(service_worker->service))
        settle_cut(&channel->base);
    channel_abort(&channel->base, LULL_CLOSED_ABORTED);
    return 0;
}

static int set_paused(lull_channel *self, bool paused)
{
    if (!service_worker_is_current(self->base.service_worker))
        return -EPERM;
    self->paused = paused; /* Not part of what moves, so a frozen channel allows it. */
    channel_wake(&self->base);
    return 0;
}

int lull_pause(lull_channel *channel)
{
    return set_paused(channel, true);
}

int lull_resume(lull_channel *channel)
{
    return set_paused(channel, false);
}

int lull_owe(lull_channel *channel)
{
    int result = check_access(channel);
    if (result < 0)
        return result;
    if (channel->base.phase != CHANNEL_OPEN)
        return -EPIPE;
    if (channel->replies_owed == UINT32_MAX)
        return -EOVERFLOW;
    channel->replies_owed++;
    return 0;
}

int lull_repay(lull_channel *channel)
{
    int result = begin_change(channel);
    if (result < 0)
        return result;
    if (channel->replies_owed == 0)
        return -EINVAL;
    channel->replies_owed--;
    return 0;
}

lull_ref *lull_ref_new(lull_channel *channel)
{
    channel_retain(&channel->base);
    return (lull_ref *)channel;
}

void lull_ref_free(lull_ref *ref)
{
    if (ref)
        channel_release(&module_channel_of_ref(ref)->base);
}

lull_channel *lull_ref_channel(lull_ref *ref)
{
    lull_channel *self = module_channel_of_ref(ref);
    bool usable =
        service_worker_is_current(self->base.service_worker) && self->base.phase != CHANNEL_ENDED;
    return usable ? self : NULL;
}

static int append_state(struct buffer *state, size_t limit_bytes, const void *data, size_t size)
{
    if (!state)
        return -EINVAL;
    if (size > limit_bytes - buffer_size(state)) {
        state->failed = true; /* Half a state must not move. */
        return -EMSGSIZE;
    }
    return buffer_append(state, data, size);
}

int lull_save(lull_channel *channel, const void *data, size_t size)
{
    if (!service_worker_is_current(channel->base.service_worker))
        return -EPERM;
    return append_state(channel->saving, SAVED_BYTES_MAX, data, size);
}

int lull_save_service(lull_service *service, const void *data, size_t size)
{
    struct buffer *state = loop_current() ? NULL : module_service_of(service_of(service))->saving;
    return append_state(state, SAVED_SERVICE_BYTES_MAX, data, size);
}
