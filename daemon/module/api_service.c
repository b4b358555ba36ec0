/* lull.h: services and loops, with their state, settings, counters, hooks and log. */
#include <errno.h>
#include <string.h>

#include "module/handles.h"
#include "module/modules.h"
#include "module/settings.h"
#include "service/module_counters.h"

void *lull_service_state(lull_service *service)
{
    return module_service_of(service_of(service))->state;
}

void *lull_loop_state(lull_loop *loop)
{
    return module_loop_of(service_worker_of(loop))->state;
}

lull_service *lull_loop_service(lull_loop *loop)
{
    return (lull_service *)service_worker_of(loop)->service;
}

lull_loop *lull_service_loop(lull_service *service, size_t index)
{
    return index < workers.group.count ? (lull_loop *)&service_of(service)->workers[index] : NULL;
}

static const struct live_value *find_value(lull_service *service, const char *key)
{
    const struct lull_module *api = module_api(service_of(service)->origin);
    for (size_t i = 0, count = module_settings_count(api); i < count; i++)
        if (strcmp(module_settings_at(api, i)->key, key) == 0)
            return &module_service_of(service_of(service))->values[i];
    return NULL;
}

const char *lull_setting_text(lull_service *service, const char *key)
{
    const struct live_value *value = find_value(service, key);
    return value ? value->text : NULL;
}

int64_t lull_setting_number(lull_service *service, const char *key)
{
    const struct live_value *value = find_value(service, key);
    return value ? value->number : 0;
}

bool lull_expects_reply(lull_service *service)
{
    return service_of(service)->origin->expects_reply;
}

bool lull_service_has_moved(lull_service *service)
{
    return service_of(service)->pause == PAUSE_FOR_GOOD;
}

int lull_count(lull_service *service, size_t index, uint64_t amount)
{
    const struct service *own = service_of(service);
    if (index >= module_of_handler(own->origin->handler)->counter_count)
        return -EINVAL;
    atomic_fetch_add_explicit(&module_service_of(own)->counters[index]->value, amount,
                              memory_order_relaxed);
    return 0;
}

int64_t lull_loop_hook(lull_loop *loop, lull_fn *fn, void *arg)
{
    struct service_worker *service_worker = service_worker_of(loop);
    if (service_worker->service->stage >= SERVICE_CLOSING)
        return -ESHUTDOWN;
    return fn ? hooks_add(&service_worker->worker->loop->hooks, service_worker, fn, arg) : -EINVAL;
}

int64_t lull_module_hook(lull_service *service, lull_fn *fn, void *arg)
{
    struct hooks *hooks = &module_of_handler(service_of(service)->origin->handler)->hooks;
    return fn ? hooks_add(hooks, NULL, fn, arg) : -EINVAL;
}

int64_t lull_process_hook(lull_fn *fn, void *arg)
{
    return fn ? hooks_add(&modules_process_hooks, NULL, fn, arg) : -EINVAL;
}

int lull_hook_remove(int64_t id)
{
    return hooks_remove(id);
}

void lull_stop(void)
{
    modules_on_stop_request();
}

void lull_log(lull_service *service, enum lull_level level, const char *format, ...)
{
    enum log_level known = level <= LULL_ERROR     ? LOG_LEVEL_ERROR
                           : level == LULL_WARNING ? LOG_LEVEL_WARNING
                                                   : LOG_LEVEL_INFO;
    va_list arguments;
    va_start(arguments, format);
    log_vprint(known, service ? service_of(service)->name : NULL, format, arguments);
    va_end(arguments);
}
