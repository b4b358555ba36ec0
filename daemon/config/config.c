#include "config/config.h"

#include <stdlib.h>
#include <string.h>

#include "base/list.h"
#include "config/settings.h"

static const struct setting *const service_tables[] = {service_settings, message_settings,
                                                       proxy_settings};

static size_t count_values(const struct service_config *service)
{
    size_t count = 0;
    while (service->values && service->module->settings[count].key)
        count++;
    return count;
}

static void free_table(const struct setting *setting, void *base)
{
    for (; setting->key; setting++)
        setting_free(setting, base);
}

static void free_service(struct service_config *service)
{
    for (size_t table = 0; table < COUNT_OF(service_tables); table++)
        free_table(service_tables[table], service);
    for (size_t value = 0; value < count_values(service); value++)
        free(service->values[value].text);
    free(service->values);
    free(service);
}

/* Those who only read it hold it as const. */
static struct service_config *writable(const struct service_config *service)
{
    return (struct service_config *)service;
}

void service_config_retain(const struct service_config *service)
{
    writable(service)->references++;
}

void service_config_release(const struct service_config *service)
{
    if (--writable(service)->references == 0)
        free_service(writable(service));
}

void service_config_shrink(const struct service_config *service)
{
    struct service_config *ended = writable(service);
    free(ended->upstreams.items);
    free(ended->allow.items);
    free(ended->deny.items);
    ended->upstreams = (struct targets){0};
    ended->allow = ended->deny = (struct networks){0};
}

void config_free(struct config *config)
{
    if (!config)
        return;
    for (size_t i = 0; i < config->service_count; i++)
        service_config_release(config->services[i]);
    free_table(process_settings, config);
    free(config);
}

bool config_service_can_become(const struct service_config *now, const struct service_config *next)
{
    for (size_t table = 0; table < COUNT_OF(service_tables); table++)
        for (const struct setting *setting = service_tables[table]; setting->key; setting++)
            if (setting->reload != RELOAD_APPLIES && !setting_equals(setting, now, next))
                return false;
    if (now->module != next->module)
        return false;
    for (size_t i = 0; i < count_values(now); i++) {
        struct setting setting = setting_of_module(&now->module->settings[i]);
        if (!setting_equals(&setting, &now->values[i], &next->values[i]))
            return false;
    }
    return true;
}

static bool table_has(const struct setting *setting, const char *key)
{
    while (setting->key && strcmp(setting->key, key) != 0)
        setting++;
    return setting->key != NULL;
}

bool config_is_service_key(const char *key)
{
    return table_has(service_settings, key) || table_has(message_settings, key);
}

const char *config_handler_name(const struct service_config *service)
{
    return service->module ? service->module->name : handler_names[service->handler];
}

const struct module_value *config_module_value(const struct service_config *service,
                                               const char *key)
{
    for (size_t i = 0; i < count_values(service); i++)
        if (strcmp(service->module->settings[i].key, key) == 0)
            return &service->values[i];
    return NULL;
}
