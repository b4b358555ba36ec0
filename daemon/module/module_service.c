#include "module/module_service.h"

#include <errno.h>
#include <stdio.h>
#include <stdlib.h>
#include <sys/param.h>

#include "module/module.h"
#include "module/settings.h"
#include "service/service.h"

static int start(struct service *service)
{
    const struct lull_module *api = module_api(service->origin);
    if (!(service->state = calloc(1, MAX(api->service_size, 1))))
        return -ENOMEM;
    for (size_t i = 0; i < workers.group.count; i++)
        if (!(service->workers[i].state = calloc(1, MAX(api->loop_size, 1))))
            return -ENOMEM;
    int result = api->on_start ? api->on_start((lull_service *)service) : 0;
    service->needs_stop = result >= 0 && api->on_stop;
    return MIN(result, 0);
}

static void stop(struct service *service)
{
    module_api(service->origin)->on_stop((lull_service *)service);
}

static void on_worker_start(struct service_worker *service_worker)
{
    MODULE_CALL(module_api(service_worker->config), on_loop_start, (lull_loop *)service_worker);
}

static const char *signature(const struct service_config *config, char text[SERVICE_SIGNATURE_SIZE])
{
    const struct framing *framing = &module_settings_of(config)->framing;
    bool prefixed = framing->type == FRAMING_LENGTH;
    snprintf(text, SERVICE_SIGNATURE_SIZE, "%.128s %d %d %d", config->handler->name,
             (int)framing->type, prefixed ? (int)framing->length_bytes : 0,
             prefixed ? (int)framing->byte_order : 0);
    return module_api(config)->on_save ? text : NULL;
}

const struct service_ops module_service_ops = {
    .descriptors = 1,
    .start = start,
    .stop = stop,
    .on_worker_start = on_worker_start,
    .signature = signature,
};
