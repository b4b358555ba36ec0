#include "proxy/settings.h"

#include "base/log.h"
#include "config/reader.h"

#define OWN(field) offsetof(struct proxy_settings, field)

static const char *const balances[] = {"round_robin", "least_connections", "source_hash", NULL};
static const char *const protocols[] = {"none", "http", "redis", "postgresql", NULL};
static const char *const proxy_protocols[] = {"none", "v1", "v2", NULL};

/* clang-format off */
const struct setting proxy_settings[] = {
    {"upstreams", SETTING_TARGETS, APPLIES, OWN(upstreams), NULL, 1, UPSTREAMS_MAX, NULL},
    {"protocol", SETTING_CHOICE, APPLIES, OWN(protocol), "none", 0, 0, protocols},
    {"balance", SETTING_CHOICE, APPLIES, OWN(balance), "round_robin", 0, 0, balances},
    {"connect_timeout", SETTING_DURATION, APPLIES, OWN(connect_timeout_ms), "5s", 1, HOUR, NULL},
    {"fail_timeout", SETTING_DURATION, APPLIES, OWN(fail_timeout_ms), "10s", 0, DAY, NULL},
    {"health_interval", SETTING_DURATION, APPLIES, OWN(health_interval_ms), "0", 0, DAY, NULL},
    {"resolve_interval", SETTING_DURATION, APPLIES, OWN(resolve_interval_ms), "30s", 100, DAY, NULL},
    {"send_proxy_protocol", SETTING_CHOICE, APPLIES, OWN(send_proxy_protocol), "none", 0, 0, proxy_protocols},
    {0},
};
/* clang-format on */

void proxy_settings_check(const struct service_config *service, struct reader *reader,
                          config_setting_t *group)
{

    reader_require(reader, group, "upstreams");
    struct proxy_settings *own = service->settings;
    own->upstreams_line = reader_line(group, "upstreams");
    if (own->protocol > PROTOCOL_NONE && !service->expects_reply)
        reader_complain_of(
            reader, group, "protocol",
            "cannot go with expects_reply = false, since each of these protocols has replies");
}

struct targets proxy_upstreams(const struct service_config *config)
{
    bool is_proxy = config->handler->settings == proxy_settings;
    return is_proxy ? proxy_settings_of(config)->upstreams : (struct targets){0};
}

/* Redis and PostgreSQL trust local clients, and every client of the proxy looks like one. */
void proxy_warn_if_exposed(const struct service_config *config)
{
    struct targets upstreams = proxy_upstreams(config);
    if (target_is_local(&config->listen) || config->allow.count > 0)
        return;
    for (size_t i = 0; i < upstreams.count; i++) {
        if (target_is_local(&upstreams.items[i])) {
            log_event(LOG_LEVEL_WARNING,
                      "%s: anyone who can reach %s will look like a local client to %s; "
                      "set allow to say who may",
                      config->name, config->listen.text, upstreams.items[i].text);
            return;
        }
    }
}
