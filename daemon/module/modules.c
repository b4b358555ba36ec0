#include "module/modules.h"

#include <dlfcn.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>

#include "module/module_channel.h"
#include "module/settings.h"
#include "proxy/proxy.h"

enum { STATE_BYTES_MAX = 1024 * 1024 * 1024 };

struct loaded {
    struct loaded *earlier;
    const struct lull_module *module;
    struct hooks hooks;
};

static struct loaded *_Atomic latest;
static struct hooks process_hooks = {.entries = LIST_INIT(process_hooks.entries)};

static const struct lull_module *const built_in[] = {[HANDLER_ECHO] = &echo_module,
                                                     [HANDLER_SPOOL] = &spool_module,
                                                     [HANDLER_STATUS] = &status_module};

static struct loaded *find_loaded(const struct lull_module *module)
{
    struct loaded *loaded = latest;
    while (loaded && loaded->module != module)
        loaded = loaded->earlier;
    return loaded;
}

static bool enrol(const struct lull_module *module)
{
    if (find_loaded(module))
        return true;
    struct loaded *loaded = malloc(sizeof *loaded);
    if (!loaded)
        return false;
    *loaded = (struct loaded){.earlier = latest, .module = module};
    hooks_init(&loaded->hooks);
    latest = loaded;
    return true;
}

static const char *find_fault(const struct lull_module *module)
{
    if (!module->name || !module->on_message)
        return "its lull_module needs a name and an on_message";
    if (module->flags & ~(unsigned)(LULL_FRAMED | LULL_SAVES_OWED))
        return "its lull_module has flags that this lulld does not know";
    if (MAX(module->channel_size, MAX(module->loop_size, module->service_size)) > STATE_BYTES_MAX)
        return "its lull_module has a state size above 1 GiB";
    if (!module->on_save != !module->on_restore)
        return "its lull_module needs both on_save and on_restore, or neither";
    return NULL;
}

static const struct lull_module *load(const char *path, char *cause, size_t cause_size)
{
    /* Without a slash, dlopen() would search the library path. */
    char file[PATH_MAX + 2];
    snprintf(file, sizeof file, "%s%s", strchr(path, '/') ? "" : "./", path);
    void *library = dlopen(file, RTLD_NOW | RTLD_LOCAL | RTLD_NODELETE);
    const struct lull_module *module = library ? dlsym(library, "lull_module") : NULL;
    const struct lull_setting *setting;
    const char *fault;

    if (!module)
        snprintf(cause, cause_size, "cannot be loaded: %s", dlerror());
    else if (module->version != LULL_VERSION)
        snprintf(cause, cause_size, "%s was built for version %u of lull.h; this lulld knows %d",
                 path, module->version, LULL_VERSION);
    else if ((fault = find_fault(module)))
        snprintf(cause, cause_size, "%s: %s", path, fault);
    else if ((setting = declared_find_fault(module->settings, &fault)))
        snprintf(cause, cause_size, "%s: its setting \"%s\" %s", path, setting->key, fault);
    else
        return module;
    return NULL;
}

const struct lull_module *modules_find(const struct service_config *service, char *cause,
                                       size_t cause_size)
{
    const struct lull_module *module = service->module_path
                                           ? load(service->module_path, cause, cause_size)
                                           : built_in[service->handler];
    if (module && !enrol(module)) {
        snprintf(cause, cause_size, "out of memory");
        return NULL;
    }
    return module;
}

const struct kind *modules_kind(const struct service_config *config)
{
    return config_is_proxy(config) ? &proxy_channel_ops : &module_channel_ops;
}

struct hooks *modules_hooks(const struct lull_module *module)
{
    return module ? &find_loaded(module)->hooks : &process_hooks;
}

void modules_finalise(bool at_rest)
{
    for (struct loaded *loaded = latest; loaded; loaded = loaded->earlier) {
        if (at_rest)
            services_stop(loaded->module);
        hooks_run(&loaded->hooks);
    }
    hooks_run(&process_hooks);
}
