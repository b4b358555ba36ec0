/* The proxy's own settings. Any thread that holds the service's config. */
#pragma once

#include "config/config.h"
#include "protocol/tracking.h"
#include "proxy/balance.h"

struct proxy_settings {
    struct targets upstreams; /* Once they are checked, the backups too, from `first_backup` on. */
    struct targets backups;
    size_t first_backup;
    char *health_path;
    int64_t hold_timeout_ms;
    int64_t protocol, balance, send_proxy_protocol;
    int64_t connect_timeout_ms, fail_timeout_ms, health_interval_ms, resolve_interval_ms;
    unsigned upstreams_line;
};

extern const struct setting proxy_settings[];

/* As in struct handler. */
void proxy_settings_check(const struct service_config *service, struct reader *reader,
                          struct config_setting_t *group);
struct tls_usage proxy_tls_usage(const struct service_config *service);

/* The service's upstreams: none, if it is not a proxy. */
struct targets proxy_upstreams(const struct service_config *config);

/* Logs a warning if the service lets remote clients pass for local ones. For any service. */
void proxy_warn_if_exposed(const struct service_config *config);

static inline const struct proxy_settings *proxy_settings_of(const struct service_config *config)
{
    return config->settings;
}

/* Whether a health check asks in the protocol, rather than only connect. */
static inline bool proxy_checks_by_asking(const struct proxy_settings *settings)
{
    return settings->protocol == PROTOCOL_HTTP ? settings->health_path != NULL
                                               : settings->protocol != PROTOCOL_NONE;
}
