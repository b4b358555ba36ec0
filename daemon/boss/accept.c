#include "boss/accept.h"

#include <errno.h>
#include <stdlib.h>
#include <string.h>
#include <unistd.h>

#include "base/log.h"
#include "base/socket.h"
#include "channel/intake.h"
#include "io/descriptors.h"

enum {
    ACCEPT_BATCH = 64,
    PROBES_FROM_RESERVE = 4, /* Connections to `status` that may use the reserved descriptors. */
};

static bool any_contains(const struct networks *networks, const union endpoint *peer)
{
    for (size_t i = 0; i < networks->count; i++)
        if (network_contains(&networks->items[i], peer))
            return true;
    return false;
}

static bool is_allowed(const struct service_config *config, const union endpoint *peer)
{
    return !any_contains(&config->deny, peer) &&
           (config->allow.count == 0 || any_contains(&config->allow, peer));
}

/* Once for each shortage: until the queue has been emptied again. */
static void complain(struct listener *listener, const char *cause)
{
    if (!listener->complained && socket_waiting_clients(listener->watch.fd) > 0) {
        listener->complained = true;
        log_warning("%s: clients must wait: %s", listener->service->name, cause);
    }
}

/* The one place that decides whether there is room. If there is, it returns ACCEPT_MORE. */
static enum accept_outcome look_for_room(struct listener *listener)
{
    struct service *service = listener->service;
    size_t most = (size_t)listener->config->max_connections;
    if (most > 0 && service->open >= most + service->outbound && listener->clients_owed == 0)
        return ACCEPT_NO_ROOM;
    if (descriptors_have_room(service->ops->descriptors) ||
        (service->background && service->open < PROBES_FROM_RESERVE))
        return ACCEPT_MORE;
    if (socket_waiting_clients(listener->watch.fd) == 0)
        return ACCEPT_NO_ROOM;
    complain(listener, "out of descriptors; raise the limit on open files");
    return ACCEPT_NO_DESCRIPTOR;
}

/* Takes one client from the queue, and adds it to `arrivals` unless it is denied. */
static int accept_one(struct listener *listener, struct list *arrivals)
{
    struct service *service = listener->service;
    struct arrival *arrival = malloc(sizeof *arrival);
    if (!arrival)
        return -ENOMEM;
    arrival->fd = accept4(listener->watch.fd, &arrival->peer.any,
                          &(socklen_t){sizeof arrival->peer}, SOCK_NONBLOCK | SOCK_CLOEXEC);
    if (arrival->fd < 0) {
        int result = -errno;
        free(arrival);
        return result;
    }
    if (listener->clients_owed > 0)
        listener->clients_owed--;
    else if (listener->clients_tolerated > 0)
        listener->clients_tolerated--;
    if (listener->activated) /* It may have connected before lulld set the options. */
        socket_prepare(arrival->fd, (uint64_t)listener->config->keepalive_ms);

    endpoint_unmap(&arrival->peer);
    if (is_allowed(listener->config, &arrival->peer)) {
        counters_add(&service->at_boss, COUNTER_ACCEPTED, 1);
        service_count_open(service);
        list_append(arrivals, &arrival->task.link);
    } else {
        counters_add(&service->at_boss, COUNTER_DENIED, 1);
        close(arrival->fd);
        free(arrival);
    }
    return 0;
}

static enum accept_outcome gather(struct listener *listener, latch_fn *on_room,
                                  struct list *arrivals)
{
    for (int i = 0; i < ACCEPT_BATCH; i++) {
        if (look_for_room(listener) != ACCEPT_MORE) {
            latch_arm(&descriptors_returned, on_room);
            enum accept_outcome outcome = look_for_room(listener);
            if (outcome != ACCEPT_MORE) /* Room may have been made before the latch was armed. */
                return outcome;
        }
        int result = accept_one(listener, arrivals);
        if (result == -EAGAIN) {
            listener->complained = false;
            return ACCEPT_EMPTY;
        }
        if (result < 0 && result != -ECONNABORTED && result != -EINTR) {
            bool out_of_descriptors = result == -EMFILE || result == -ENFILE;
            complain(listener, out_of_descriptors ? "out of descriptors" : strerror(-result));
            return ACCEPT_FAILED;
        }
    }
    return ACCEPT_MORE;
}

enum accept_outcome accept_clients(struct listener *listener, latch_fn *on_room)
{
    /* They are sent together, so that a worker is woken once for all of its part. */
    struct list arrivals = LIST_INIT(arrivals);
    descriptors_count_if_due();
    enum accept_outcome outcome = gather(listener, on_room, &arrivals);
    for (struct list *link; (link = list_pop(&arrivals));) {
        if (intake_send(listener->service, CONTAINER_OF(link, struct arrival, task.link)) < 0) {
            counters_add(&listener->service->at_boss, COUNTER_CUT, 1);
            service_count_abandoned(listener->service);
        }
    }
    return outcome;
}
