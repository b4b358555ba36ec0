/* The shape of a config file, and the rules that span more than one setting. */
#include <errno.h>
#include <stdlib.h>
#include <string.h>

#include "base/quantity.h"
#include "config/reader.h"
#include "proxy/cycle.h"

#define DEFAULT_SERVICES                                                                           \
    "services = ({ name = \"echo\"; listen = \"" CONFIG_DEFAULT_ADDRESS                            \
    "\"; handler = \"echo\"; });"
#define NAME_CHARACTERS "abcdefghijklmnopqrstuvwxyzABCDEFGHIJKLMNOPQRSTUVWXYZ0123456789_.-"

enum { STATUS_LINE_BYTES = 8192, STATUS_OUTPUT_BYTES = 64 * 1024 * 1024 };

struct loader {
    struct reader reader;
    config_module_finder *find_module;
    struct config *config;
    struct buffer known; /* The keys of the group being read. */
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

static void require(struct loader *loader, config_setting_t *group, const char *key)
{
    if (!reader_take(group, key))
        reader_complain(&loader->reader, reader_line(group, key), key,
                        "missing: this service needs it");
}

static void check_within_timeout(struct loader *loader, const config_setting_t *group,
                                 const char *key, int64_t value_ms)
{
    int64_t timeout_ms = loader->config->shutdown.timeout_ms;
    char value[QUANTITY_TEXT_SIZE], timeout[QUANTITY_TEXT_SIZE];
    if (timeout_ms != CONFIG_UNSET && value_ms > timeout_ms)
        reader_complain(&loader->reader, reader_line(group, key), key,
                        "must be at most shutdown.timeout (%s), but is %s",
                        quantity_format_duration(timeout_ms, timeout),
                        quantity_format_duration(value_ms, value));
}

static void read_framing(struct loader *loader, config_setting_t *group,
                         struct service_config *service)
{
    struct reader *reader = &loader->reader;
    bool needs_framing = service->module->flags & LULL_FRAMED;
    read_table(loader, group, message_settings, service);

    if (!reader_take(group, "framing"))
        service->framing = needs_framing ? FRAMING_LINE : FRAMING_NONE;
    else if (service->framing == FRAMING_NONE && needs_framing)
        reader_complain(reader, reader_line(group, "framing"), "framing",
                        "%s needs whole messages: use \"line\", \"length\" or \"octet_count\"",
                        service->module->name);
    if (service->length_bytes == 3)
        reader_complain(reader, reader_line(group, "length_bytes"), "length_bytes",
                        "must be 1, 2 or 4");

    static const char *const length_keys[] = {"length_bytes", "byte_order", NULL};
    for (const char *const *key = length_keys; *key; key++)
        if (reader_take(group, *key) && service->framing != FRAMING_LENGTH &&
            service->framing != CONFIG_UNSET)
            reader_complain(reader, reader_line(group, *key), *key,
                            "has a meaning only with framing = \"length\"");
}

static void read_module_settings(struct loader *loader, config_setting_t *group,
                                 struct service_config *service)
{
    const struct lull_setting *declared = service->module->settings;
    size_t count = 0;
    while (declared && declared[count].key)
        count++;
    if (count > 0 && !(service->values = calloc(count, sizeof *service->values))) {
        loader->reader.shortage = -ENOMEM;
        return;
    }
    for (size_t i = 0; i < count; i++) {
        const struct setting table[] = {setting_of_module(&declared[i]), {0}};
        if (!declared[i].fallback)
            require(loader, group, declared[i].key);
        read_table(loader, group, table, &service->values[i]);
    }
}

/* Returns false if the handler is not known, and so neither are the keys that it takes. */
static bool read_handler(struct loader *loader, config_setting_t *group,
                         struct service_config *service)
{
    struct reader *reader = &loader->reader;
    if (!reader_take(group, "handler") == !reader_take(group, "module")) {
        reader_complain(reader, reader_line(group, "handler"), "handler",
                        "a service needs either handler or module, and not both");
        return false;
    }
    if (config_is_proxy(service)) {
        require(loader, group, "upstreams");
        read_table(loader, group, proxy_settings, service);
        return true;
    }
    if (service->handler == CONFIG_UNSET && !service->module_path)
        return false;

    char cause[512];
    if (!(service->module = loader->find_module(service, cause, sizeof cause))) {
        reader_complain(reader, reader_line(group, "module"), "module", "%s", cause);
        return false;
    }
    if (service->handler == HANDLER_STATUS) {
        service->framing = FRAMING_LINE;
        service->max_message_bytes = STATUS_LINE_BYTES;
        service->max_output_bytes = STATUS_OUTPUT_BYTES;
    } else {
        read_framing(loader, group, service);
        read_module_settings(loader, group, service);
    }
    return true;
}

static void check_identity(struct loader *loader, config_setting_t *group,
                           const struct service_config *service)
{
    struct reader *reader = &loader->reader;
    require(loader, group, "name");
    require(loader, group, "listen");
    if (service->name && service->name[strspn(service->name, NAME_CHARACTERS)])
        reader_complain(reader, reader_line(group, "name"), "name",
                        "can have only letters, digits, \"_\", \".\" and \"-\"");

    for (size_t i = 0; loader->config->services[i] != service; i++) {
        const struct service_config *other = loader->config->services[i];
        if (service->name && other->name && strcmp(service->name, other->name) == 0)
            reader_complain(reader, reader_line(group, "name"), "name",
                            "the service on line %u already has this name", other->line);
        if (service->listen.text[0] && strcmp(service->listen.text, other->listen.text) == 0)
            reader_complain(reader, reader_line(group, "listen"), "listen",
                            "the service on line %u already has this address", other->line);
    }
}

static void read_service(struct loader *loader, config_setting_t *group)
{
    struct service_config *service = calloc(1, sizeof *service);
    if (!service) {
        loader->reader.shortage = -ENOMEM;
        return;
    }
    loader->config->services[loader->config->service_count++] = service;
    service->references = 1;
    service->line = reader_line(group, "name");

    read_table(loader, group, service_settings, service);
    check_identity(loader, group, service);
    check_within_timeout(loader, group, "silence", service->silence_ms);
    check_within_timeout(loader, group, "last_call", service->last_call_ms);
    reject_rest(loader, read_handler(loader, group, service) ? group : NULL, "for this handler");
}

/* One client of such a proxy would connect to lulld over and over, until no descriptor is left. */
static void reject_cycle(struct loader *loader, const config_setting_t *list)
{
    struct cycle cycle;
    if (loader->reader.errors > 0 || loader->reader.shortage || !cycle_find(loader->config, &cycle))
        return;
    const config_setting_t *group = config_setting_get_elem(list, (unsigned)cycle.service_index);
    reader_complain(&loader->reader, reader_line(group, "upstreams"), "upstreams",
                    "\"%s\": it is the address of the service \"%s\", so clients would be relayed "
                    "in a circle",
                    cycle.upstream->text, cycle.reached->name);
}

static void read_services(struct loader *loader, config_setting_t *list)
{
    struct reader *reader = &loader->reader;
    int count = config_setting_length(list);
    bool well_formed = config_setting_is_list(list) && count >= 1 && count <= SERVICES_MAX;
    for (int i = 0; well_formed && i < count; i++)
        well_formed = config_setting_is_group(config_setting_get_elem(list, (unsigned)i));

    if (!well_formed) {
        reader_complain(reader, config_setting_source_line(list), "services",
                        "must be a list of 1 to %d groups, as in ( { name = \"echo\"; ... } )",
                        SERVICES_MAX);
        return;
    }
    for (int i = 0; i < count; i++)
        read_service(loader, config_setting_get_elem(list, (unsigned)i));
    reject_cycle(loader, list);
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
    check_within_timeout(loader, group, "quiet_period", loader->config->shutdown.quiet_period_ms);
}

static void check_against_running(struct loader *loader, const config_setting_t *root,
                                  const struct config *running)
{
    for (const struct setting *setting = process_settings; setting->key; setting++)
        if (setting->reload == RELOAD_NEEDS_NEW_PROCESS &&
            !setting_equals(setting, running, loader->config))
            reader_complain(&loader->reader, reader_line(root, setting->key), setting->key,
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
    loader->config->lists_services = services != NULL;
    if (services)
        read_services(loader, services);
    else
        read_default_services(loader, running);
}

int config_load(const char *path, const struct config *running, config_module_finder *find_module,
                struct buffer *problems, struct config **config)
{
    struct loader loader = {.reader = {.path = path ? path : "(defaults)", .problems = problems},
                            .find_module = find_module,
                            .config = calloc(1, sizeof(struct config))};
    if (!loader.config)
        return -ENOMEM;
    loader.config->path = path;

    config_t tree;
    config_init(&tree);
    if (!path || reader_parse_file(&loader.reader, &tree))
        read_root(&loader, config_root_setting(&tree), running);
    config_destroy(&tree);

    if (loader.reader.errors > 0 || loader.reader.shortage) {
        config_free(loader.config);
        return loader.reader.shortage ? loader.reader.shortage : -EINVAL;
    }
    *config = loader.config;
    return 0;
}
