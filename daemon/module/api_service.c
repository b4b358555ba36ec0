/* lull.h: services and loops, with their state, settings, hooks and log. */
#include <errno.h>

#include "module/module_channel.h"
#include "module/modules.h"

void *lull_service_state(lull_service *service)
{
    return service_of(service)->state;
}

void *lull_loop_state(lull_loop *loop)
{
    return service_worker_of(loop)->state;
}

lull_service *lull_loop_service(lull_loop *loop)
{
    return (lull_service *)service_worker_of(loop)->service;
}

lull_loop *lull_service_loop(lull_service *service, size_t index)
{
    return index < workers.group.count ? (lull_loop *)&service_of(service)->workers[index] : NULL;
}

const char *lull_setting_text(lull_service *service, const char *key)
{
    const struct module_value *value = config_module_value(service_of(service)->origin, key);
    return value ? value->text : NULL;
}

int64_t lull_setting_number(lull_service *service, const char *key)
{
    const struct module_value *value = config_module_value(service_of(service)->origin, key);
    return value ? value->number : 0;
}

bool lull_expects_reply(lull_service *service)
{
    return service_of(service)->origin->expects_reply;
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
    struct hooks *hooks = modules_hooks(service_of(service)->origin->module);
    return fn ? hooks_add(hooks, NULL, fn, arg) : -EINVAL;
}

int64_t lull_process_hook(lull_fn *fn, void *arg)
{
    return fn ? hooks_add(modules_hooks(NULL), NULL, fn, arg) : -EINVAL;
}

int lull_hook_remove(int64_t id)
{
    return hooks_remove(id);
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
