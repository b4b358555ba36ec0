#include "module/on_reload.h"

#include <errno.h>
#include <stdlib.h>

#include "base/log.h"
#include "base/thread.h"
#include "module/module.h"
#include "module/module_service.h"
#include "service/worker.h"

static pthread_mutex_t lock = PTHREAD_MUTEX_INITIALIZER; /* Over every service's `reloads_due`. */
static pthread_cond_t returned = PTHREAD_COND_INITIALIZER;

/* Owns its memory until the completion has run, by which time the next call may have begun. */
struct call {
    struct offload offload;
    struct service *service;
};

/* Marks `done` reloads as dealt with, and returns how many more have come meanwhile. */
static unsigned take_due(struct service *service, unsigned done)
{
    pthread_mutex_lock(&lock);
    unsigned due = service->reloads_due -= done;
    pthread_cond_broadcast(&returned);
    pthread_mutex_unlock(&lock);
    return due;
}

static void call_while_due(struct offload *offload)
{
    struct service *service = CONTAINER_OF(offload, struct call, offload)->service;
    for (unsigned due = 0; (due = take_due(service, due)) > 0;)
        module_api(service->origin)->on_reload((lull_service *)service);
}

static void on_finished(struct task *task)
{
    struct call *call = CONTAINER_OF(task, struct call, offload.completion);
    if (call->offload.abandoned) /* It called exit(), and will never return. */
        take_due(call->service, take_due(call->service, 0));
    service_leave(call->service);
    free(call);
}

static int submit(struct service *service)
{
    struct call *call = malloc(sizeof *call);
    if (!call)
        return -ENOMEM;
    *call = (struct call){
        {.completion = {.run = on_finished, .drop = on_finished}, .work = call_while_due}, service};
    service_enter(service); /* So that on_stop comes after it. */
    int result = offload_submit(&service->callbacks, workers.each[0].loop, &call->offload);
    if (result < 0)
        on_finished(&call->offload.completion);
    return result;
}

static void warn(const struct service *service, const char *cause, struct buffer *warnings)
{
    log_event(LOG_LEVEL_WARNING, "%s: its on_reload %s", service->name, cause);
    buffer_printf(warnings, "%s: its on_reload %s\n", service->name, cause);
}

int on_reload_call(struct service *service, uint64_t deadline_ms, struct buffer *warnings)
{
    if (service->ops != &module_service_ops || !module_api(service->origin)->on_reload)
        return 0;
    pthread_mutex_lock(&lock);
    int result = service->reloads_due == 0 ? submit(service) : 0;
    service->reloads_due += result == 0;
    while (service->reloads_due > 0 && thread_wait(&returned, &lock, deadline_ms))
        continue;
    bool is_running = service->reloads_due > 0;
    pthread_mutex_unlock(&lock);

    if (result == -ESHUTDOWN)
        return 0; /* A stop has ended the workers meanwhile, so on_stop is next. */
    if (result < 0)
        warn(service, "could not be called; reload again", warnings);
    else if (is_running)
        warn(service, "has not returned yet; the rest of the reload is done", warnings);
    return result;
}
