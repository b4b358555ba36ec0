/* The proxy's own settings. Any thread that holds the service's config. */
#pragma once

#include "config/config.h"
#include "protocol/tracking.h"
#include "proxy/balance.h"

struct proxy_settings {
    struct targets upstreams;
    int64_t protocol, balance, send_proxy_protocol;
    int64_t connect_timeout_ms, fail_timeout_ms, health_interval_ms, resolve_interval_ms;
    unsigned upstreams_line;
};

extern const struct setting proxy_settings[];

/* As in struct handler. */
void proxy_settings_check(const struct service_config *service, struct reader *reader,
                          struct config_setting_t *group);

/* The service's upstreams: none, if it is not a proxy. */
struct targets proxy_upstreams(const struct service_config *config);

/* Logs a warning if the service lets remote clients pass for local ones. For any service. */
void proxy_warn_if_exposed(const struct service_config *config);

static inline const struct proxy_settings *proxy_settings_of(const struct service_config *config)
{
    return config->settings;
}
