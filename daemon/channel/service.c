#include "channel/service.h"

#include <errno.h>
#include <stdlib.h>
#include <string.h>

#include "base/clock.h"
#include "base/log.h"
#include "channel/descriptors.h"
#include "channel/share.h"

struct latch services_open_changed;

static struct service *_Atomic first;
static struct service *_Atomic *tail = &first;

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

static void add_own_counts(struct totals *totals, const struct service *service)
{
    totals_add(totals, &service->at_boss);
    for (size_t i = 0; i < workers.group.count; i++)
        totals_add(totals, &service->shares[i].counters);
}

struct totals services_totals(void)
{
    struct totals totals = {0};
    SERVICES_EACH (service)
        if (!service->background)
            add_own_counts(&totals, service);
    return totals;
}

struct totals service_totals(struct service *service)
{
    pthread_mutex_lock(&service->lock);
    struct totals totals = service->inherited;
    pthread_mutex_unlock(&service->lock);
    add_own_counts(&totals, service);
    return totals;
}

void service_inherit(struct service *service, const struct totals *totals)
{
    pthread_mutex_lock(&service->lock);
    for (int i = 0; i < COUNTERS; i++)
        service->inherited.values[i] += totals->values[i];
    pthread_mutex_unlock(&service->lock);
}

int service_create(const struct kind *kind, const struct service_config *config,
                   struct service **created)
{
    struct service *service = malloc(sizeof *service);
    struct share *shares =
        aligned_alloc(_Alignof(struct share), workers.group.count * sizeof *shares);
    if (!service || !shares) {
        free(service);
        free(shares);
        return -ENOMEM;
    }
    *service = (struct service){.kind = kind,
                                .origin = config,
                                .name = config->name,
                                .background = config->handler == HANDLER_STATUS,
                                .shares = shares,
                                .users = 1,
                                .tasks_refused_from_ms = CLOCK_NEVER,
                                .lock = PTHREAD_MUTEX_INITIALIZER,
                                .config = config};
    service_config_retain(config); /* As `origin`, */
    service_config_retain(config); /* and as `config`. */
    offload_queue_init(&service->offloads);
    offload_queue_init(&service->callbacks);
    for (size_t i = 0; i < workers.group.count; i++)
        share_init(&shares[i], service, &workers.each[i]);
    *tail = service;
    tail = &service->next;

    int result = kind->start(service);
    if (result < 0) {
        service_remove(service, (struct drain_order){0});
        return result;
    }
    service->needs_stop = config->module && config->module->on_stop;
    *created = service;
    return 0;
}

void service_ring(struct service *service)
{
    for (size_t i = 0; i < workers.group.count; i++)
        bell_ring(&service->shares[i].bell);
}

void service_commit(struct service *service, const struct service_config *config)
{
    if (service->kind->commit)
        service->kind->commit(service, config);
    service_config_retain(config);
    pthread_mutex_lock(&service->lock);
    const struct service_config *earlier = service->config;
    service->config = config;
    pthread_mutex_unlock(&service->lock);
    service_config_release(earlier);

    service->was_listed = true;
    service->stage = SERVICE_LISTED;
    service_ring(service);
}

const struct service_config *service_config(struct service *service)
{
    pthread_mutex_lock(&service->lock);
    const struct service_config *config = service->config;
    service_config_retain(config);
    pthread_mutex_unlock(&service->lock);
    return config;
}

static void announce_if_drained(struct service *service)
{
    if (service->drain_unannounced && service->open == 0 &&
        atomic_exchange(&service->drain_unannounced, false))
        log_event(LOG_LEVEL_INFO, "drained service=%s", service->name);
}

void service_set_order(struct service *service, struct drain_order order)
{
    pthread_mutex_lock(&service->lock);
    service->order = order;
    pthread_mutex_unlock(&service->lock);
    if (order.start_ms)
        log_event(LOG_LEVEL_INFO, "draining service=%s", service->name);
    service->drain_unannounced = order.start_ms != 0;
    service_ring(service);
    announce_if_drained(service);
}

bool service_is_drained(struct service *service)
{
    pthread_mutex_lock(&service->lock);
    bool drained = service->order.start_ms != 0;
    pthread_mutex_unlock(&service->lock);
    return drained;
}

/* Each share leaves once it has acted on the new stage. */
static void pass_through_shares(struct service *service, enum service_stage stage)
{
    service->users += workers.group.count;
    service->stage = stage;
    service_ring(service);
}

void service_remove(struct service *service, struct drain_order order)
{
    if (order.start_ms && !service_is_drained(service))
        service_set_order(service, order);
    service->tasks_refused_from_ms = order.start_ms + order.timeout_ms;
    pass_through_shares(service, SERVICE_REMOVED);
    service_leave(service);
}

void service_stop(struct service *service)
{
    if (atomic_exchange(&service->needs_stop, false))
        service->kind->stop(service);
}

static void stop_off_the_loops(struct offload *offload)
{
    service_stop(CONTAINER_OF(offload, struct service, stopping));
}

static void nothing_follows(struct mail *mail)
{
    (void)mail;
}

bool service_refuses_tasks(const struct service *service)
{
    uint64_t from_ms = service->tasks_refused_from_ms;
    return from_ms != CLOCK_NEVER && clock_now_ms() >= from_ms;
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
        pass_through_shares(service, SERVICE_CLOSING);
        return;
    }
    service->stage = SERVICE_RETIRED;
    if (!service->needs_stop)
        return;
    /* If this is refused, the end of the process stops the service instead. */
    service->stopping =
        (struct offload){.completion = {.run = nothing_follows, .drop = nothing_follows},
                         .work = stop_off_the_loops};
    offload_submit(&service->callbacks, workers.each[0].loop, &service->stopping);
}

void service_count_open(struct service *service)
{
    service->users++;
    service->open++;
    descriptors_take(service->kind->descriptors);
    latch_trip(&services_open_changed);
}

void service_count_closed(struct service *service)
{
    service->open--;
    descriptors_return(service->kind->descriptors);
    latch_trip(&services_open_changed);
    announce_if_drained(service);
    service_leave(service);
}
