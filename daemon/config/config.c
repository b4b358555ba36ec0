#include "config/config.h"

#include <stdlib.h>

#include "tls/server.h"

static void free_values(const struct setting *setting, void *base, bool lists_only)
{
    for (; setting->key; setting++)
        if (!lists_only || setting_is_list(setting))
            setting_free(setting, base);
}

static void free_service_values(struct service_config *service, bool lists_only)
{
    free_values(service_settings, service, lists_only);
    tls_server_free(service->tls);
    service->tls = NULL;
    if (service->settings)
        free_values(service->handler->settings, service->settings, lists_only);
}

/* Readers hold a service as const, yet they count references and the last one frees it. */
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
    if (--writable(service)->references > 0)
        return;
    free_service_values(writable(service), false);
    free(service->settings);
    free(writable(service));
}

void service_config_shrink(const struct service_config *service)
{
    free_service_values(writable(service), true);
}

void config_free(struct config *config)
{
    if (!config)
        return;
    for (size_t i = 0; i < config->service_count; i++)
        service_config_release(config->services[i]);
    free_values(process_settings, config, false);
    free(config);
}

static const char *find_fixed_change(const struct setting *setting, const void *now,
                                     const void *next)
{
    for (; setting->key; setting++)
        if (setting->reload != RELOAD_APPLIES && !setting_equals(setting, now, next))
            return setting->key;
    return NULL;
}

const char *config_replacing_key(const struct service_config *now,
                                 const struct service_config *next)
{
    const char *key = find_fixed_change(service_settings, now, next);
    if (key || now->handler != next->handler)
        return key ? key : "module";
    return find_fixed_change(now->handler->settings, now->settings, next->settings);
}
