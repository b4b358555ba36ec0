#include "service/service.h"

#include <errno.h>
#include <stdlib.h>
#include <string.h>

#include "base/clock.h"
#include "base/log.h"
#include "io/descriptors.h"
#include "service/earlier.h"
#include "service/stats.h"

struct latch services_open_changed;

static pthread_mutex_t list_lock = PTHREAD_MUTEX_INITIALIZER; /* For those who change these two. */
static struct service *_Atomic first, *_Atomic last_retired;

struct service *services_first(void)
{
    return first;
}

struct service *services_find(const char *name)
{
    SERVICES_EACH (service)
        if (service->stage == SERVICE_LISTED && strcmp(service->name, name) == 0)
            return service;
    return NULL;
}

size_t services_open(void)
{
    size_t open = 0;
    SERVICES_EACH (service)
        open += service->background ? 0 : service->open;
    return open;
}

/* Under the lock. With NULL, the end of the list. */
static struct service *_Atomic *link_to(const struct service *service)
{
    struct service *_Atomic *link = &first;
    while (*link != service)
        link = &(*link)->next;
    return link;
}

void service_enlist(struct service *service)
{
    stats_attach(service->stats, &service->at_boss);
    for (size_t i = 0; i < workers.group.count; i++)
        stats_attach(service->stats, &service->workers[i].counters);
    pthread_mutex_lock(&list_lock);
    *link_to(NULL) = service;
    pthread_mutex_unlock(&list_lock);
}

static void retire(struct service *service)
{
    service->stage = SERVICE_RETIRED;
    pthread_mutex_lock(&list_lock);
    service->next_retired = last_retired;
    last_retired = service;
    *link_to(service) = service->next;
    pthread_mutex_unlock(&list_lock);

    stats_detach(service->stats, &service->at_boss);
    for (size_t i = 0; i < workers.group.count; i++)
        stats_detach(service->stats, &service->workers[i].counters);
    stats_release(service->stats);
    if (service->ops->shrink)
        service->ops->shrink(service);
    service_config_shrink(service->origin);
    service_config_shrink(service->config);
}

void service_notify_workers(struct service *service)
{
    for (size_t i = 0; i < workers.group.count; i++)
        async_send(&service->workers[i].async);
}

void service_set_pause(struct service *service, enum service_pause pause)
{
    if (atomic_exchange(&service->pause, pause) != pause)
        service_notify_workers(service);
}

void services_wake_channels(void)
{
    SERVICES_EACH (service) {
        for (size_t i = 0; i < workers.group.count; i++)
            service->workers[i].channels_need_waking = true;
        service_notify_workers(service);
    }
}

void service_commit(struct service *service, const struct service_config *config)
{
    if (service->ops->commit)
        service->ops->commit(service, config);
    service_config_retain(config);
    pthread_mutex_lock(&service->lock);
    const struct service_config *earlier = service->config;
    service->config = config;
    pthread_mutex_unlock(&service->lock);
    service_config_release(earlier);

    service->was_listed = true;
    service->stage = SERVICE_LISTED;
    service_notify_workers(service);
}

const struct service_config *service_config(struct service *service)
{
    pthread_mutex_lock(&service->lock);
    const struct service_config *config = service->config;
    service_config_retain(config);
    pthread_mutex_unlock(&service->lock);
    return config;
}

static bool has_clients(const struct service *service)
{
    /* Read in this order, since a client passes from `queued` to `open`. */
    return service->queued > 0 || service->open > 0;
}

/*
 * "drained" is logged by name, so it must wait for every service of that name, in any process. A
 * service that a reload has replaced waits only for itself, since its name goes on serving.
 */
static bool is_name_unused(const struct service *service)
{
    if (service->stage != SERVICE_LISTED && services_find(service->name))
        return true;
    SERVICES_EACH (other)
        if (other->stats == service->stats && has_clients(other))
            return false;
    return !earlier_uses(service->name);
}

static void announce_if_drained(struct service *service)
{
    if (service->drain_unannounced && !has_clients(service) && is_name_unused(service) &&
        atomic_exchange(&service->drain_unannounced, false))
        log_event(LOG_LEVEL_INFO, "drained service=%s", service->name);
}

void services_announce_drained(void)
{
    SERVICES_EACH (service)
        announce_if_drained(service);
}

void service_set_drain(struct service *service, struct drain_params drain)
{
    pthread_mutex_lock(&service->lock);
    service->drain = drain;
    pthread_mutex_unlock(&service->lock);
    if (drain.start_ms)
        log_event(LOG_LEVEL_INFO, "draining service=%s", service->name);
    service->drain_unannounced = drain.start_ms != 0;
    service_notify_workers(service);
    announce_if_drained(service);
}

struct drain_params service_drain(struct service *service)
{
    pthread_mutex_lock(&service->lock);
    struct drain_params drain = service->drain;
    pthread_mutex_unlock(&service->lock);
    return drain;
}

bool service_is_drained(struct service *service)
{
    return service_drain(service).start_ms != 0;
}

/* Each worker is a user until it has acted on the new stage; see service_worker.c. */
static void pass_through_workers(struct service *service, enum service_stage stage)
{
    service->users += workers.group.count;
    service->stage = stage;
    service_notify_workers(service);
}

void service_remove(struct service *service, struct drain_params drain)
{
    if (drain.start_ms && !service_is_drained(service))
        service_set_drain(service, drain);
    service->tasks_refused_from_ms = drain.start_ms + drain.timeout_ms;
    pass_through_workers(service, SERVICE_REMOVED);
    service_leave(service);
}

static void service_stop(struct service *service)
{
    if (atomic_exchange(&service->needs_stop, false))
        service->ops->stop(service);
}

void services_stop(const struct handler *handler)
{
    for (struct service *service = last_retired; service; service = service->next_retired)
        if (service->origin->handler == handler)
            service_stop(service);
    SERVICES_EACH (service)
        if (service->origin->handler == handler)
            service_stop(service);
}

static void stop_off_the_loops(struct offload *offload)
{
    service_stop(CONTAINER_OF(offload, struct service, stopping));
}

static void do_nothing(struct task *task)
{
    (void)task;
}

bool service_refuses_tasks(const struct service *service)
{
    uint64_t from_ms = service->tasks_refused_from_ms;
    return from_ms != CLOCK_NEVER && clock_now_ms() >= from_ms;
}

bool service_has_signature(const struct service *service, const char *signature)
{
    char own[SERVICE_SIGNATURE_SIZE];
    return service->ops->signature(service->origin, own) && strcmp(own, signature) == 0;
}

bool service_enter(struct service *service)
{
    size_t users = service->users;
    while (users > 0 && !atomic_compare_exchange_weak(&service->users, &users, users + 1))
        continue;
    return users > 0;
}

void service_leave(struct service *service)
{
    if (--service->users > 0)
        return;
    if (service->stage == SERVICE_REMOVED) {
        pass_through_workers(service, SERVICE_CLOSING);
        return;
    }
    retire(service);
    if (!service->needs_stop)
        return;
    /* If this is refused, the end of the process stops the service instead. */
    service->stopping = (struct offload){.completion = {.run = do_nothing, .drop = do_nothing},
                                         .work = stop_off_the_loops};
    offload_submit(&service->callbacks, workers.each[0].loop, &service->stopping);
}

void service_count_open(struct service *service)
{
    service->users++;
    service->open++;
    service->active++;
    descriptors_take(service->ops->descriptors);
    latch_trip(&services_open_changed);
}

void service_count_closed(struct service *service)
{
    service->open--;
    descriptors_return(service->ops->descriptors);
    latch_trip(&services_open_changed);
    if (service->stage == SERVICE_LISTED)
        announce_if_drained(service);
    else if (service->open == 0)
        services_announce_drained();
    service_leave(service);
}

void service_count_abandoned(struct service *service)
{
    service->active--;
    service_count_closed(service);
}
