#include "service/service.h"

#include <errno.h>
#include <stdlib.h>
#include <string.h>

#include "base/clock.h"
#include "base/log.h"
#include "io/descriptors.h"
#include "service/earlier.h"
#include "service/service_worker.h"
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

static void enlist(struct service *service)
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
    if (service->kind->shrink)
        service->kind->shrink(service);
    service_config_shrink(service->origin);
    service_config_shrink(service->config);
}

int service_create(const struct kind *kind, const struct service_config *config,
                   struct service **created)
{
    struct service *service = malloc(sizeof *service);
    struct service_worker *each =
        aligned_alloc(_Alignof(struct service_worker), workers.group.count * sizeof *each);
    bool background = config->handler == HANDLER_STATUS;
    struct stats *stats = service && each ? stats_take(config->name, background) : NULL;
    if (!stats) {
        free(service);
        free(each);
        return -ENOMEM;
    }
    *service = (struct service){.kind = kind,
                                .origin = config,
                                .name = config->name,
                                .background = background,
                                .workers = each,
                                .stats = stats,
                                .users = 1,
                                .tasks_refused_from_ms = CLOCK_NEVER,
                                .lock = PTHREAD_MUTEX_INITIALIZER,
                                .config = config};
    service_config_retain(config); /* As `origin`, */
    service_config_retain(config); /* and as `config`. */
    offload_queue_init(&service->offloads);
    offload_queue_init(&service->callbacks);
    for (size_t i = 0; i < workers.group.count; i++)
        service_worker_init(&each[i], service, &workers.each[i]);
    enlist(service);

    int result = kind->start(service);
    if (result < 0) {
        service_remove(service, (struct drain_params){0});
        return result;
    }
    service->needs_stop = config->module && config->module->on_stop;
    *created = service;
    return 0;
}

void service_notify_workers(struct service *service)
{
    for (size_t i = 0; i < workers.group.count; i++)
        async_send(&service->workers[i].async);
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
    return service->queued > 0 ||
           service->open > 0; /* A client goes from the first to the second. */
}

/* Unless another has taken over its name, it answers for all that bear it, in any process. */
static bool are_namesakes_empty(const struct service *service)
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
    if (service->drain_unannounced && !has_clients(service) && are_namesakes_empty(service) &&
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

/* Each share leaves once it has acted on the new stage. */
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
        service->kind->stop(service);
}

void services_stop(const struct lull_module *module)
{
    for (struct service *service = last_retired; service; service = service->next_retired)
        if (service->origin->module == module)
            service_stop(service);
    SERVICES_EACH (service)
        if (service->origin->module == module)
            service_stop(service);
}

static void stop_off_the_loops(struct offload *offload)
{
    service_stop(CONTAINER_OF(offload, struct service, stopping));
}

static void nothing_follows(struct task *task)
{
    (void)task;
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
        pass_through_workers(service, SERVICE_CLOSING);
        return;
    }
    retire(service);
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
    if (service->stage == SERVICE_LISTED)
        announce_if_drained(service);
    else if (service->open == 0)
        services_announce_drained();
    service_leave(service);
}
