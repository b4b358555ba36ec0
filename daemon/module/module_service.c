#include "module/module_service.h"

#include <errno.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>

#include "module/close_order.h"
#include "module/settings.h"
#include "module/watches.h"
#include "service/module_counters.h"

/* ---- Settings that change in place ---- */

struct kept_text {
    struct kept_text *next;
    char text[];
};

/* A copy that lasts as long as the process, and the same one each time; NULL if memory is short. */
static const char *keep_text(struct module_service *own, const char *text)
{
    for (const struct kept_text *kept = own->texts; kept; kept = kept->next)
        if (strcmp(kept->text, text) == 0)
            return kept->text;
    size_t size = strlen(text) + 1;
    struct kept_text *kept = malloc(sizeof *kept + size);
    if (!kept)
        return NULL;
    kept->next = own->texts;
    own->texts = kept;
    return memcpy(kept->text, text, size);
}

/* The first config lasts as long as the process too, so its texts need no copy. */
static const char *lasting_text(struct service *service, const struct service_config *config,
                                size_t index)
{
    const char *first = module_settings_of(service->origin)->values[index].text;
    const char *text = module_settings_of(config)->values[index].text;
    return !text || strcmp(text, first) == 0 ? first : keep_text(module_service_of(service), text);
}

static int prepare(struct service *service, const struct service_config *next)
{
    for (size_t i = 0; i < module_settings_count(module_api(next)); i++)
        if (module_settings_of(next)->values[i].text && !lasting_text(service, next, i))
            return -ENOMEM;
    return 0;
}

static void commit(struct service *service, const struct service_config *next)
{
    struct live_value *values = module_service_of(service)->values;
    for (size_t i = 0; i < module_settings_count(module_api(next)); i++) {
        values[i].text = lasting_text(service, next, i);
        values[i].number = module_settings_of(next)->values[i].number;
    }
}

/* ---- Starting and stopping ---- */

/* A service is never freed, so a failure needs no undoing. */
static int allocate(struct service *service)
{
    const struct module *module = module_of_handler(service->origin->handler);
    const struct lull_module *api = &module->api;
    struct module_service *own = service->state = calloc(1, sizeof *own + api->service_size);
    if (!own || !(own->values = calloc(module_settings_count(api) + 1, sizeof *own->values)) ||
        !(own->counters = calloc(module->counter_count + 1, sizeof(struct module_counter *))))
        return -ENOMEM;
    for (size_t i = 0; i < module->counter_count; i++)
        if (!(own->counters[i] = module_counters_add(service->name, &api->counters[i])))
            return -ENOMEM;
    for (size_t i = 0; i < workers.group.count; i++) {
        struct module_loop *loop = calloc(1, sizeof *loop + api->loop_size);
        if (!(service->workers[i].state = loop))
            return -ENOMEM;
        loop->service_worker = &service->workers[i];
        close_order_init(loop);
    }
    return 0;
}

static int start(struct service *service)
{
    const struct lull_module *api = module_api(service->origin);
    int result = allocate(service);
    if (result < 0)
        return result;
    commit(service, service->origin);
    result = api->on_start ? api->on_start((lull_service *)service) : 0;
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

static void on_worker_sync(struct service_worker *service_worker)
{
    if (service_worker->stage >= SERVICE_CLOSING)
        watches_free(module_loop_of(service_worker));
}

/* ---- Handing over ---- */

static int save_state(struct service *service, struct buffer *state)
{
    module_service_of(service)->saving = state;
    int result = module_api(service->origin)->on_save_service((lull_service *)service);
    module_service_of(service)->saving = NULL;
    return result >= 0 && state->failed ? -EMSGSIZE : MIN(result, 0);
}

static int restore_state(struct service *service, struct bytes state)
{
    const struct lull_module *api = module_api(service->origin);
    int result = api->on_restore_service((lull_service *)service, state.data, state.size);
    return MIN(result, 0);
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
    .prepare = prepare,
    .commit = commit,
    .stop = stop,
    .on_worker_start = on_worker_start,
    .on_worker_sync = on_worker_sync,
    .signature = signature,
    .save_state = save_state,
    .restore_state = restore_state,
};
