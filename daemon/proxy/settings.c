#include "proxy/settings.h"

#include <ctype.h>
#include <errno.h>
#include <stdlib.h>
#include <string.h>

#include "base/log.h"
#include "config/reader.h"
#include "tls/server.h"

#define OWN(field) offsetof(struct proxy_settings, field)

static const char *const balances[] = {"round_robin", "least_connections", "source_hash", NULL};
static const char *const protocols[] = {"none", "http", "redis", "postgresql", NULL};
static const char *const proxy_protocols[] = {"none", "v1", "v2", NULL};

/* clang-format off */
const struct setting proxy_settings[] = {
    {"upstreams", SETTING_TARGETS, APPLIES, OWN(upstreams), NULL, 1, UPSTREAMS_MAX, NULL},
    {"backups", SETTING_TARGETS, APPLIES, OWN(backups), NULL, 0, UPSTREAMS_MAX, NULL},
    {"protocol", SETTING_CHOICE, APPLIES, OWN(protocol), "none", 0, 0, protocols},
    {"balance", SETTING_CHOICE, APPLIES, OWN(balance), "round_robin", 0, 0, balances},
    {"connect_timeout", SETTING_DURATION, APPLIES, OWN(connect_timeout_ms), "5s", 1, HOUR, NULL},
    {"fail_timeout", SETTING_DURATION, APPLIES, OWN(fail_timeout_ms), "10s", 0, DAY, NULL},
    {"hold_timeout", SETTING_DURATION, APPLIES, OWN(hold_timeout_ms), NULL, 0, DAY, NULL},
    {"health_path", SETTING_TEXT, APPLIES, OWN(health_path), NULL, 1, 1024, NULL},
    {"health_interval", SETTING_DURATION, APPLIES, OWN(health_interval_ms), "0", 0, DAY, NULL},
    {"resolve_interval", SETTING_DURATION, APPLIES, OWN(resolve_interval_ms), "30s", 100, DAY, NULL},
    {"send_proxy_protocol", SETTING_CHOICE, APPLIES, OWN(send_proxy_protocol), "none", 0, 0, proxy_protocols},
    {0},
};
/* clang-format on */

enum { DEFAULT_HOLD_TIMEOUT_MS = 10000 };

static bool has_target(const struct targets *targets, const char *text)
{
    for (size_t i = 0; i < targets->count; i++)
        if (strcmp(targets->items[i].text, text) == 0)
            return true;
    return false;
}

static void append_backups(struct proxy_settings *own, struct reader *reader,
                           config_setting_t *group)
{
    struct targets *all = &own->upstreams;
    own->first_backup = all->count;
    for (size_t i = 0; i < own->backups.count; i++)
        if (has_target(all, own->backups.items[i].text))
            reader_complain_of(reader, group, "backups", "\"%s\": it is in upstreams too",
                               own->backups.items[i].text);
    size_t count = all->count + own->backups.count;
    if (count > UPSTREAMS_MAX)
        reader_complain_of(reader, group, "backups", "with upstreams, there can be at most %d",
                           UPSTREAMS_MAX);
    if (own->backups.count == 0 || count > UPSTREAMS_MAX)
        return;

    struct target *items = reallocarray(all->items, count, sizeof *items);
    if (!items) {
        reader->shortage = -ENOMEM;
        return;
    }
    memcpy(items + all->count, own->backups.items, own->backups.count * sizeof *items);
    *all = (struct targets){items, count};
}

static void check_health_path(const struct proxy_settings *own, struct reader *reader,
                              config_setting_t *group)
{
    const char *end = own->health_path;
    while (isgraph((unsigned char)*end))
        end++;
    if (own->protocol != PROTOCOL_HTTP)
        reader_complain_of(reader, group, "health_path", "needs protocol = \"http\"");
    else if (own->health_path[0] != '/' || *end)
        reader_complain_of(
            reader, group, "health_path",
            "must start with \"/\", and be printable ASCII with no spaces, as in \"/healthz\"");
}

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
    if (own->hold_timeout_ms == CONFIG_UNSET)
        own->hold_timeout_ms = own->protocol > PROTOCOL_NONE ? DEFAULT_HOLD_TIMEOUT_MS : 0;
    if (own->health_path)
        check_health_path(own, reader, group);
    append_backups(own, reader, group);
}

struct tls_usage proxy_tls_usage(const struct service_config *service)
{
    switch (proxy_settings_of(service)->protocol) {
    case PROTOCOL_HTTP: /* Only the operator knows whether the upstream speaks HTTP/2. */
        return (struct tls_usage){.default_alpn = "http/1.1"};
    case PROTOCOL_POSTGRESQL:
        return (struct tls_usage){.default_alpn = "postgresql", .is_postgresql = true};
    default:
        return (struct tls_usage){0};
    }
}

struct targets proxy_upstreams(const struct service_config *config)
{
    bool is_proxy = config->handler->settings == proxy_settings;
    return is_proxy ? proxy_settings_of(config)->upstreams : (struct targets){0};
}

static const struct target *find_public(const struct targets *listen)
{
    for (size_t i = 0; i < listen->count; i++)
        if (!target_is_local(&listen->items[i]))
            return &listen->items[i];
    return NULL;
}

/* Redis and PostgreSQL trust local clients, and every client of the proxy looks like one. */
void proxy_warn_if_exposed(const struct service_config *config)
{
    struct targets upstreams = proxy_upstreams(config);
    const struct target *exposed = find_public(&config->listen);
    if (!exposed || config->allow.count > 0 || (config->tls && config->tls->client_cas))
        return;
    for (size_t i = 0; i < upstreams.count; i++) {
        if (target_is_local(&upstreams.items[i])) {
            log_event(LOG_LEVEL_WARNING,
                      "%s: anyone who can reach %s will look like a local client to %s; "
                      "set allow to say who may",
                      config->name, exposed->text, upstreams.items[i].text);
            return;
        }
    }
}
