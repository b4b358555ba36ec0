#include "module/modules.h"

#include <dlfcn.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>

#include "module/module.h"
#include "module/module_channel.h"
#include "module/module_service.h"
#include "module/settings.h"
#include "service/module_counters.h"

#define SIZE_UP_TO(member) (offsetof(struct lull_module, member) + sizeof lull_module.member)

enum { STATE_BYTES_MAX = 1024 * 1024 * 1024, COUNTERS_MAX = 64 };

/* The size of struct lull_module in each released version of lull.h. It only grows at its end. */
static const size_t released_sizes[] = {
    [1] = SIZE_UP_TO(on_restore), [2] = SIZE_UP_TO(on_restore_service)};
_Static_assert(COUNT_OF(released_sizes) >= LULL_VERSION, "every older version needs its size");

struct hooks modules_process_hooks = {.entries = LIST_INIT(modules_process_hooks.entries)};
void (*modules_on_stop_request)(void);

static struct module *_Atomic latest;

/* Reads no further than the struct that the module was built with. */
static struct lull_module copy_definition(const struct lull_module *definition)
{
    struct lull_module api = {0};
    unsigned version = definition->version;
    memcpy(&api, definition, version < LULL_VERSION ? released_sizes[version] : sizeof api);
    return api;
}

static void check_settings(const struct service_config *service, struct reader *reader,
                           struct config_setting_t *group)
{
    module_settings_check(module_api(service), reader, group, service->settings);
}

static size_t count_counters(const struct lull_module *api)
{
    size_t count = 0;
    while (api->counters && api->counters[count].name)
        count++;
    return count;
}

static const struct handler *add(const struct lull_module *definition, const struct handler *base,
                                 bool is_built_in, char *cause, size_t cause_size)
{
    for (const struct module *known = latest; known; known = known->earlier)
        if (known->definition == definition)
            return &known->handler;

    struct module *module = malloc(sizeof *module);
    if (module)
        *module =
            (struct module){.handler = base ? *base : (struct handler){.check = check_settings},
                            .api = copy_definition(definition),
                            .definition = definition,
                            .earlier = latest};
    if (!module || (!base && module_settings_describe(&module->api, &module->handler) < 0)) {
        snprintf(cause, cause_size, "out of memory");
        free(module);
        return NULL;
    }
    module->counter_count = count_counters(&module->api);
    module->handler.name = module->api.name;
    module->handler.shares_work = !is_built_in;
    module->handler.keeps_state = module->api.on_save_service != NULL;
    module->handler.service_ops = &module_service_ops;
    if (!module->handler.channel_ops)
        module->handler.channel_ops = &module_channel_ops;
    hooks_init(&module->hooks);
    latest = module;
    return &module->handler;
}

const struct handler *modules_add(const struct lull_module *definition, const struct handler *base,
                                  char *cause, size_t cause_size)
{
    return add(definition, base, true, cause, cause_size);
}

static bool is_valid_counter(const struct lull_counter *counter)
{
    size_t size = strspn(counter->name, "abcdefghijklmnopqrstuvwxyz0123456789_");
    if (size == 0 || size >= MODULE_COUNTER_NAME_SIZE || counter->name[size] || !counter->help)
        return false;
    for (const char *at = counter->help; *at; at++)
        if (*at < ' ' || *at > '~' || *at == '\\')
            return false;
    return true;
}

static const char *find_fault(const struct lull_module *module)
{
    if (!module->name || !module->on_message)
        return "its lull_module needs a name and an on_message";
    if (module->flags & ~(unsigned)(LULL_FRAMED | LULL_SAVES_OWED | LULL_GLOBAL_SYMBOLS))
        return "its lull_module has flags that this lulld does not know";
    if (MAX(module->channel_size, MAX(module->loop_size, module->service_size)) > STATE_BYTES_MAX)
        return "its lull_module has a state size above 1 GiB";
    if (!module->on_save != !module->on_restore)
        return "its lull_module needs both on_save and on_restore, or neither";
    if (!module->on_save_service != !module->on_restore_service)
        return "its lull_module needs both on_save_service and on_restore_service, or neither";
    if (module->on_save_service && !module->on_save)
        return "its lull_module has on_save_service, so it needs on_save and on_restore too";
    for (size_t i = 0, count = count_counters(module); i < count; i++)
        if (i == COUNTERS_MAX || !is_valid_counter(&module->counters[i]))
            return "its counters must be at most 64, each with a name of a-z, 0-9 and _, and a "
                   "line of help";
    return NULL;
}

static bool is_usable(const struct lull_module *definition, const char *path, char *cause,
                      size_t cause_size)
{
    if (definition->version < 1 || definition->version > LULL_VERSION) {
        snprintf(cause, cause_size, "%s was built for version %u of lull.h; this lulld knows %d",
                 path, definition->version, LULL_VERSION);
        return false;
    }
    struct lull_module api = copy_definition(definition);
    const struct lull_setting *setting;
    const char *fault = find_fault(&api);
    if (fault)
        snprintf(cause, cause_size, "%s: %s", path, fault);
    else if ((setting = module_settings_find_fault(&api, &fault)))
        snprintf(cause, cause_size, "%s: its setting \"%s\" %s", path, setting->key, fault);
    return !fault;
}

const struct handler *modules_load(const char *path, char *cause, size_t cause_size)
{
    /* Without a slash, dlopen() would search the library path. */
    char file[PATH_MAX + 2];
    snprintf(file, sizeof file, "%s%s", strchr(path, '/') ? "" : "./", path);
    void *library = dlopen(file, RTLD_NOW | RTLD_LOCAL | RTLD_NODELETE);
    const struct lull_module *definition = library ? dlsym(library, "lull_module") : NULL;
    if (!definition) {
        snprintf(cause, cause_size, "cannot be loaded: %s", dlerror());
        return NULL;
    }
    if (!is_usable(definition, path, cause, cause_size))
        return NULL;
    if ((definition->flags & LULL_GLOBAL_SYMBOLS) &&
        !dlopen(file, RTLD_NOW | RTLD_NOLOAD | RTLD_GLOBAL)) {
        snprintf(cause, cause_size, "its symbols cannot be made global: %s", dlerror());
        return NULL;
    }
    return add(definition, NULL, false, cause, cause_size);
}

void modules_finalise(bool at_rest)
{
    for (struct module *module = latest; module; module = module->earlier) {
        if (at_rest)
            services_stop(&module->handler);
        hooks_run(&module->hooks);
    }
    hooks_run(&modules_process_hooks);
}
