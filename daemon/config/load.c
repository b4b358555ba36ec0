#include "config/load.h"

#include <errno.h>
#include <stdlib.h>
#include <string.h>
#include <sys/param.h>

#include "base/quantity.h"
#include "config/include.h"
#include "config/reader.h"
#include "config/tls.h"

#define DEFAULT_SERVICES                                                                           \
    "services = ({ name = \"echo\"; listen = \"" CONFIG_DEFAULT_ADDRESS                            \
    "\"; handler = \"echo\"; });"
#define NAME_CHARACTERS "abcdefghijklmnopqrstuvwxyzABCDEFGHIJKLMNOPQRSTUVWXYZ0123456789_.-"

struct loader {
    struct reader reader;
    const struct handlers *handlers;
    struct config *config;
    struct buffer known;   /* The keys of the group being read. */
    struct texts included; /* The paths of those files. */
    bool sets_timeout, has_too_many_services;
    int64_t longest_ms; /* Of the times that must fit within the timeout. */
};

static void read_table(struct loader *loader, config_setting_t *group, const struct setting *table,
                       void *base)
{
    reader_read_table(&loader->reader, group, table, base);
    for (; table->key; table++)
        buffer_printf(&loader->known, " %s", table->key);
}

static void reject_rest(struct loader *loader, const config_setting_t *group, const char *where)
{
    reader_reject_rest(&loader->reader, group, where, &loader->known);
    buffer_free(&loader->known);
}

static void check_within_timeout(struct loader *loader, const config_setting_t *group,
                                 const char *key, int64_t value_ms)
{
    int64_t timeout_ms = loader->config->shutdown.timeout_ms;
    char value[QUANTITY_TEXT_SIZE], timeout[QUANTITY_TEXT_SIZE];
    loader->longest_ms = MAX(loader->longest_ms, value_ms);
    if (loader->sets_timeout && timeout_ms != CONFIG_UNSET && value_ms > timeout_ms)
        reader_complain_of(&loader->reader, group, key,
                           "must be at most shutdown.timeout (%s), but is %s",
                           quantity_format_duration(timeout_ms, timeout),
                           quantity_format_duration(value_ms, value));
}

/* Returns false if the handler is not known, and so neither are the keys that it takes. */
static bool read_handler(struct loader *loader, config_setting_t *group,
                         struct service_config *service)
{
    struct reader *reader = &loader->reader;
    if (!reader_take(group, "handler") == !reader_take(group, "module")) {
        reader_complain_of(reader, group, "handler",
                           "a service needs either handler or module, and not both");
        return false;
    }
    if (service->handler_index == CONFIG_UNSET && !service->module_path)
        return false;

    char cause[512];
    const struct handler *handler = loader->handlers->find(service, cause, sizeof cause);
    if (!handler) {
        reader_complain_of(reader, group, "module", "%s", cause);
        return false;
    }
    service->handler = handler;
    if (!(service->settings = calloc(1, handler->settings_size))) {
        reader->shortage = -ENOMEM;
        return false;
    }
    read_table(loader, group, handler->settings, service->settings);
    handler->check(service, reader, group);
    return true;
}

static void complain_of_clash(struct loader *loader, const config_setting_t *group, const char *key,
                              size_t other, const char *what)
{
    struct reader *reader = &loader->reader;
    const char *path = reader->service_paths[other];
    bool is_elsewhere = path != reader->path;
    reader_complain_of(reader, group, key, "the service on line %u%s%s already has this %s",
                       loader->config->services[other]->line, is_elsewhere ? " of " : "",
                       is_elsewhere ? path : "", what);
}

/* Two IP addresses clash only by spelling, since either may be a stand-in for a unit's socket. */
static bool addresses_clash(const struct target *a, const struct target *b)
{
    if (a->kind == TARGET_NUMERIC && b->kind == TARGET_NUMERIC)
        return strcmp(a->text, b->text) == 0;
    return targets_overlap(a, b);
}

static bool share_an_address(const struct targets *a, const struct targets *b)
{
    for (size_t i = 0; i < a->count; i++)
        for (size_t j = 0; j < b->count; j++)
            if (addresses_clash(&a->items[i], &b->items[j]))
                return true;
    return false;
}

static bool listens_on_path(const struct service_config *service, const char *path)
{
    for (size_t i = 0; path && i < service->listen.count; i++) {
        const struct target *address = &service->listen.items[i];
        if (address->kind == TARGET_UNIX && unix_paths_equal(address->path.sun_path, path))
            return true;
    }
    return false;
}

static void check_identity(struct loader *loader, config_setting_t *group,
                           const struct service_config *service)
{
    struct reader *reader = &loader->reader;
    reader_require(reader, group, "name");
    reader_require(reader, group, "listen");
    if (service->name && service->name[strspn(service->name, NAME_CHARACTERS)])
        reader_complain_of(reader, group, "name",
                           "can have only letters, digits, \"_\", \".\" and \"-\"");
    if (listens_on_path(service, loader->config->control_socket))
        reader_complain_of(reader, group, "listen", "control_socket already has this path");

    for (size_t i = 0; loader->config->services[i] != service; i++) {
        const struct service_config *other = loader->config->services[i];
        if (service->name && other->name && strcmp(service->name, other->name) == 0)
            complain_of_clash(loader, group, "name", i, "name");
        if (share_an_address(&service->listen, &other->listen))
            complain_of_clash(loader, group, "listen", i, "address");
    }
}

/* The reserved keys name the handler, and the others can be read only once that is known. */
static void read_own_keys(struct loader *loader, config_setting_t *group,
                          struct service_config *service, bool reserved)
{
    for (const struct setting *setting = service_settings; setting->key; setting++) {
        if (service_key_is_reserved(setting->key) != reserved)
            continue;
        bool gives_way = service_key_gives_way(service, setting->key);
        reader_read(&loader->reader, gives_way ? NULL : group, setting, service);
        if (!gives_way)
            buffer_printf(&loader->known, " %s", setting->key);
    }
}

static void read_service(struct loader *loader, config_setting_t *group)
{
    struct service_config *service = calloc(1, sizeof *service);
    if (!service) {
        loader->reader.shortage = -ENOMEM;
        return;
    }
    loader->reader.service_paths[loader->config->service_count] = loader->reader.path;
    loader->config->services[loader->config->service_count++] = service;
    service->references = 1;
    service->line = reader_line(group, "name");

    read_own_keys(loader, group, service, true);
    check_identity(loader, group, service);
    check_within_timeout(loader, group, "silence", service->silence_ms);
    check_within_timeout(loader, group, "last_call", service->last_call_ms);
    buffer_printf(&loader->known, CONFIG_TLS_KEYS);
    bool knows_keys = read_handler(loader, group, service);
    read_own_keys(loader, group, service, false);
    config_read_tls(&loader->reader, group, service);
    reject_rest(loader, knows_keys ? group : NULL, "for this handler");
}

static void read_services(struct loader *loader, config_setting_t *list)
{
    struct reader *reader = &loader->reader;
    unsigned count = reader_count_items(list), line = config_setting_source_line(list);
    if (!reader_has_only_groups(list) || (count == 0 && loader->config->include.count == 0)) {
        reader_complain(reader, line, "services",
                        "must be a list of 1 to %d groups, as in ( { name = \"echo\"; ... } )",
                        SERVICES_MAX);
    } else if (loader->config->service_count + count > SERVICES_MAX) {
        reader_complain(reader, line, "services", "too many: all the files together can have %d",
                        SERVICES_MAX);
        loader->has_too_many_services = true;
    } else {
        for (unsigned i = 0; i < count; i++)
            read_service(loader, reader_item(list, i));
    }
}

static void read_included_root(struct loader *loader, config_setting_t *root)
{
    config_setting_t *services = reader_take(root, "services");
    if (reader_take(root, "include"))
        reader_complain_of(&loader->reader, root, "include",
                           "only the main file can include others, so there can be no loop");
    buffer_printf(&loader->known, " services");
    reject_rest(loader, root, "in an included file");
    if (services)
        read_services(loader, services);
}

static void read_included_files(struct loader *loader, unsigned line)
{
    struct reader *reader = &loader->reader;
    const char *main_path = reader->path;
    include_find_files(reader, line, &loader->config->include, &loader->included);
    for (size_t i = 0; i < loader->included.count && !loader->has_too_many_services; i++) {
        config_t tree;
        config_init(&tree);
        reader->path = loader->included.items[i];
        if (reader_parse_file(reader, &tree))
            read_included_root(loader, config_root_setting(&tree));
        config_destroy(&tree);
    }
    reader->path = main_path;
}

static void read_default_services(struct loader *loader, const struct config *running)
{
    /* More likely a file cut short by an editor than a wish to remove every service. */
    if (running && running->lists_services) {
        reader_complain(&loader->reader, 1, "services",
                        "missing: a reload does not fall back to the default service");
        return;
    }
    config_t tree;
    config_init(&tree);
    if (config_read_string(&tree, DEFAULT_SERVICES))
        read_services(loader, reader_take(config_root_setting(&tree), "services"));
    else
        loader->reader.shortage = -ENOMEM;
    config_destroy(&tree);
}

static void read_shutdown(struct loader *loader, config_setting_t *group)
{
    if (group && !config_setting_is_group(group)) {
        reader_complain(&loader->reader, config_setting_source_line(group), "shutdown",
                        "must be a group, as in { quiet_period = 2; timeout = 15; }");
        group = NULL;
    }
    read_table(loader, group, shutdown_settings, loader->config);
    reject_rest(loader, group, "in shutdown");

    struct shutdown_times *times = &loader->config->shutdown;
    loader->sets_timeout = reader_take(group, "timeout") != NULL;
    if (reader_take(group, "quiet_period"))
        check_within_timeout(loader, group, "quiet_period", times->quiet_period_ms);
    else
        times->quiet_period_ms = MIN(times->quiet_period_ms, times->timeout_ms);
}

/* Twice as long: a timeout that only equalled a last_call would cut all that it waited for. */
static void stretch_default_timeout(struct loader *loader)
{
    int64_t *timeout_ms = &loader->config->shutdown.timeout_ms;
    if (!loader->sets_timeout && loader->longest_ms > *timeout_ms)
        *timeout_ms = MIN(2 * loader->longest_ms, DAY);
}

static void check_against_running(struct loader *loader, const config_setting_t *root,
                                  const struct config *running)
{
    for (const struct setting *setting = process_settings; setting->key; setting++)
        if (setting->reload == RELOAD_NEEDS_NEW_PROCESS &&
            !setting_equals(setting, running, loader->config))
            reader_complain_of(
                &loader->reader, root, setting->key,
                "changing it needs a new process: use `lullctl upgrade` or a restart");
}

static void read_root(struct loader *loader, config_setting_t *root, const struct config *running)
{
    if (running && running->path && config_setting_length(root) == 0) {
        reader_complain(&loader->reader, 1, "services", "missing: the file has no settings at all");
        return;
    }
    config_setting_t *shutdown = reader_take(root, "shutdown");
    config_setting_t *services = reader_take(root, "services");
    read_table(loader, root, process_settings, loader->config);
    buffer_printf(&loader->known, " shutdown services");
    reject_rest(loader, root, "at the top level");
    if (running && loader->reader.errors == 0 && !loader->reader.shortage)
        check_against_running(loader, root, running);

    read_shutdown(loader, shutdown);
    if (services)
        read_services(loader, services);
    read_included_files(loader, reader_line(root, "include"));
    if (loader->reader.errors > 0 || loader->reader.shortage)
        return;

    loader->config->lists_services = loader->config->service_count > 0;
    if (!loader->config->lists_services)
        read_default_services(loader, running);
    stretch_default_timeout(loader);
    loader->handlers->check(&loader->reader, loader->config);
}

int config_load(const char *path, const struct config *running, const struct handlers *handlers,
                struct buffer *problems, struct config **config)
{
    struct loader loader = {.reader = {.path = path ? path : "(defaults)", .problems = problems},
                            .handlers = handlers,
                            .config = calloc(1, sizeof(struct config))};
    if (!loader.config)
        return -ENOMEM;
    loader.config->path = path;

    config_t tree;
    config_init(&tree);
    if (!path || reader_parse_file(&loader.reader, &tree))
        read_root(&loader, config_root_setting(&tree), running);
    config_destroy(&tree);
    texts_free(&loader.included);

    if (loader.reader.errors > 0 || loader.reader.shortage) {
        config_free(loader.config);
        return loader.reader.shortage ? loader.reader.shortage : -EINVAL;
    }
    *config = loader.config;
    return 0;
}

enum log_format config_peek_log_format(const char *path)
{
    return path && reader_peek(path, "log_format", "json") ? LOG_FORMAT_JSON : LOG_FORMAT_TEXT;
}
