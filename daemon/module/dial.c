#include "module/dial.h"

#include <errno.h>
#include <stdlib.h>
#include <string.h>

#include "channel/serve.h"
#include "io/descriptors.h"
#include "io/outbound.h"
#include "module/close_order.h"
#include "module/tasks.h"

struct addresses {
    struct target target;
    union endpoint endpoints[TARGET_ENDPOINTS_MAX];
    size_t count;
    const char *cause; /* Why there are none. */
};

struct dial {
    enum { DIAL_NEW, DIAL_LOOKING_UP, DIAL_CONNECTING } step;
    struct addresses addresses;
    size_t tried;
    uint64_t since_ms; /* Of the look-up, or of this address. */
};

static uint64_t timeout_ms(const struct channel *channel)
{
    return (uint64_t)channel_config(channel)->handshake_timeout_ms;
}

static void give_up(lull_channel *self, const char *cause)
{
    log_warning("%s: cannot connect to %s: %s", channel_service(&self->base)->name,
                dial_address(self), cause);
    channel_count(&self->base, COUNTER_CONNECTS_FAILED);
    channel_abort(&self->base, LULL_CLOSED_UNREACHABLE);
}

/* ---- The look-up. It works on a copy, since the channel may end meanwhile. ---- */

static void look_up(void *copy)
{
    struct addresses *addresses = copy;
    addresses->count = target_resolve(&addresses->target, addresses->endpoints, &addresses->cause);
}

static void begin_connecting(lull_channel *self)
{
    self->dial->step = DIAL_CONNECTING;
    self->dial->since_ms = clock_now_ms();
}

static void on_looked_up(lull_channel *self, void *copy)
{
    if (self) {
        self->dial->addresses = *(struct addresses *)copy;
        begin_connecting(self);
    }
    free(copy);
}

static int begin_look_up(lull_channel *self)
{
    struct addresses *copy = malloc(sizeof *copy);
    if (!copy)
        return -ENOMEM;
    *copy = self->dial->addresses;
    self->dial->step = DIAL_LOOKING_UP;
    self->dial->since_ms = clock_now_ms();
    int result = lull_offload_for(self, look_up, on_looked_up, copy);
    if (result < 0)
        free(copy);
    return result;
}

/* ---- Connecting ---- */

static void begin(lull_channel *self)
{
    struct addresses *addresses = &self->dial->addresses;
    outbound_close_socket(&self->base.client); /* The previous process's attempt, if any. */
    if (addresses->target.kind == TARGET_NAME) {
        int result = begin_look_up(self);
        if (result < 0)
            give_up(self, strerror(-result));
    } else {
        addresses->endpoints[addresses->count++] = self->base.peer;
        begin_connecting(self);
    }
}

static int try_address(lull_channel *self)
{
    struct channel *channel = &self->base;
    struct dial *dial = self->dial;
    union socket_address address = {.endpoint = dial->addresses.endpoints[dial->tried]};
    if (dial->addresses.target.kind == TARGET_UNIX)
        address.path = dial->addresses.target.path;
    struct outbound_options options = {.connect_timeout_ms = timeout_ms(channel),
                                       .keepalive_ms =
                                           (uint64_t)channel_config(channel)->keepalive_ms};
    return outbound_connect_stream(&channel->client, dial->since_ms, &address, options,
                                   &channel->timer);
}

static void try_addresses(lull_channel *self)
{
    struct channel *channel = &self->base;
    struct dial *dial = self->dial;
    const char *cause = dial->addresses.cause;
    for (; dial->tried < dial->addresses.count; dial->tried++) {
        int result = try_address(self);
        if (result == 0) {
            channel->peer = dial->addresses.endpoints[dial->tried];
            channel->connecting = false;
            dial_free(self);
        }
        if (result == 0 || result == -EINPROGRESS)
            return;
        cause = strerror(-result);
        outbound_close_socket(&channel->client);
        dial->since_ms = channel_now_ms(channel);
    }
    give_up(self, cause);
}

void dial_pump(lull_channel *self)
{
    struct dial *dial = self->dial;
    if (dial->step == DIAL_NEW)
        begin(self);
    if (dial->step == DIAL_CONNECTING)
        try_addresses(self);
    else if (self->base.phase == CHANNEL_OPEN &&
             channel_has_reached(&self->base, dial->since_ms + timeout_ms(&self->base)))
        give_up(self, "looking it up took longer than handshake_timeout");
}

/* ---- Making one ---- */

static int make_dial(const char *address, struct dial **made)
{
    struct target target;
    if (target_parse(address, &target))
        return -EINVAL;
    if (!(*made = calloc(1, sizeof **made)))
        return -ENOMEM;
    (*made)->addresses.target = target;
    return 0;
}

static void make_outbound(lull_channel *self, struct dial *dial)
{
    struct channel *channel = &self->base;
    self->dial = dial;
    channel->connecting = dial != NULL;
    channel->outbound = true;
    channel_service(channel)->outbound++;
    channel_set_inactive(channel);
}

int dial_restore(lull_channel *self, const char *address)
{
    struct dial *dial = NULL;
    int result = *address ? make_dial(address, &dial) : 0;
    if (result == 0)
        make_outbound(self, dial);
    return result;
}

void dial_free(lull_channel *self)
{
    free(self->dial);
    self->dial = NULL;
}

const char *dial_address(const lull_channel *self)
{
    return self->dial ? self->dial->addresses.target.text : "";
}

static bool may_connect(const struct service_worker *service_worker)
{
    return service_worker->worker->loop->state < LOOP_SHUT_DOWN &&
           service_worker->service->stage < SERVICE_CLOSING &&
           !tasks_have_ended(service_worker->service) &&
           !close_order_has_reached_outbound(service_worker);
}

int lull_connect(lull_loop *loop, const char *address, lull_channel **channel)
{
    struct service_worker *service_worker = service_worker_of(loop);
    if (!service_worker_is_current(service_worker))
        return -EPERM;
    if (!may_connect(service_worker))
        return -ESHUTDOWN;
    if (!descriptors_have_room(1))
        return -EMFILE;
    struct dial *dial;
    int result = address && channel ? make_dial(address, &dial) : -EINVAL;
    if (result < 0)
        return result;

    const struct target *target = &dial->addresses.target;
    union endpoint peer = target->kind == TARGET_UNIX ? endpoint_make_unix() : target->endpoint;
    struct channel *base = serve_new_channel(service_worker, &peer);
    if (!base) {
        free(dial);
        return -ENOMEM;
    }
    service_count_open(service_worker->service);
    channel_count(base, COUNTER_OUTBOUND);
    base->phase = CHANNEL_OPEN;
    base->opened = true;
    make_outbound(module_channel_of(base), dial);
    channel_wake(base);
    *channel = module_channel_of(base);
    return 0;
}
