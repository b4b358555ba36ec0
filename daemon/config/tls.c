#include "config/tls.h"

#include <ctype.h>
#include <errno.h>
#include <string.h>
#include <time.h>

#include "base/log.h"
#include "tls/server.h"

enum { ALPN_NAMES_MAX = 32 };

#define EXAMPLE "{ certificate = \"/etc/lulld/fullchain.pem\"; key = \"/etc/lulld/privkey.pem\"; }"

/* Returns NULL if it is missing or wrong, and then has complained. */
static const char *take_path(struct reader *reader, config_setting_t *group, const char *key)
{
    const config_setting_t *member = reader_take(group, key);
    const char *path = member ? config_setting_get_string(member) : NULL;
    if (!member)
        reader_complain_of(reader, group, key, "missing: tls needs it, as in " EXAMPLE);
    else if (!path || !*path)
        reader_complain_of(reader, group, key, "must be the quoted path of a PEM file");
    return path && *path ? path : NULL;
}

/* `result` and `cause` are as in tls/certificate.h. */
static void check_file(struct reader *reader, config_setting_t *group, const char *key, int result,
                       const char *cause)
{
    if (result == -EINVAL)
        reader_complain_of(reader, group, key, "\"%.300s\": %s",
                           config_setting_get_string(reader_take(group, key)), cause);
    else if (result < 0)
        reader->shortage = result;
}

static void reject_other_keys(struct reader *reader, const config_setting_t *group)
{
    struct buffer known = {0};
    buffer_printf(&known, " certificate key (client_ca and alpn go beside tls, in the service)");
    reader_reject_rest(reader, group, "in tls", &known);
    buffer_free(&known);
}

static void read_certificate(struct reader *reader, config_setting_t *group,
                             struct tls_server *server, size_t index)
{
    struct tls_certificate *certificate = &server->certificates[index];
    const char *chain = take_path(reader, group, "certificate"),
               *key = take_path(reader, group, "key");
    char cause[TLS_CAUSE_SIZE];
    reject_other_keys(reader, group);
    for (size_t i = 0; chain && i < index; i++)
        if (server->certificates[i].path && strcmp(server->certificates[i].path, chain) == 0)
            check_file(reader, group, "certificate", -EINVAL, "it is in the list twice");
    if (chain)
        check_file(reader, group, "certificate",
                   tls_certificate_read_chain(certificate, chain, cause), cause);
    if (key)
        check_file(reader, group, "key", tls_certificate_read_key(certificate, key, cause), cause);
}

/* Returns NULL if `tls` has the wrong shape, or memory is short. */
static struct tls_server *read_certificates(struct reader *reader, config_setting_t *tls)
{
    unsigned count = reader_count_items(tls);
    if (count < 1 || count > TLS_CERTIFICATES_MAX || !reader_has_only_groups(tls)) {
        reader_complain(reader, config_setting_source_line(tls), "tls",
                        "must be a group, as in " EXAMPLE
                        ", or a list of 1 to %d such groups in ( )",
                        TLS_CERTIFICATES_MAX);
        return NULL;
    }
    struct tls_server *server = tls_server_new(count);
    if (!server)
        reader->shortage = -ENOMEM;
    for (unsigned i = 0; server && i < count; i++)
        read_certificate(reader, reader_item(tls, i), server, i);
    return server;
}

static void read_client_ca(struct reader *reader, config_setting_t *group,
                           struct tls_server *server)
{
    char cause[TLS_CAUSE_SIZE];
    const char *path =
        reader_take(group, "client_ca") ? take_path(reader, group, "client_ca") : NULL;
    if (path)
        check_file(reader, group, "client_ca",
                   tls_read_certificates(path, &server->client_cas, cause), cause);
}

/* Returns whether it is a name: "h2,http/1.1" is more likely to be two. */
static bool add_protocol(struct tls_server *server, const char *name)
{
    size_t size = 0;
    while (name && isgraph((unsigned char)name[size]) && name[size] != ',')
        size++;
    if (size == 0 || size > UINT8_MAX || name[size])
        return false;
    buffer_printf(&server->alpn, "%c%s", (int)size, name);
    return true;
}

static void read_alpn(struct reader *reader, config_setting_t *group, struct tls_server *server,
                      const char *fallback)
{
    config_setting_t *list = reader_take(group, "alpn");
    bool well_formed = !list || reader_count_items(list) <= ALPN_NAMES_MAX;
    if (!list && fallback)
        add_protocol(server, fallback);
    for (unsigned i = 0; list && well_formed && i < reader_count_items(list); i++)
        well_formed = add_protocol(server, config_setting_get_string(reader_item(list, i)));
    if (!well_formed)
        reader_complain_of(reader, group, "alpn",
                           "must be a list of 0 to %d names, as in [\"h2\", \"http/1.1\"]",
                           ALPN_NAMES_MAX);
    if (server->alpn.failed)
        reader->shortage = -ENOMEM;
}

static void reject_without_tls(struct reader *reader, config_setting_t *group, const char *key,
                               bool has_tls)
{
    if (reader_take(group, key) && !has_tls)
        reader_complain_of(reader, group, key, "needs tls");
}

void config_read_tls(struct reader *reader, config_setting_t *group, struct service_config *service)
{
    unsigned errors = reader->errors;
    config_setting_t *tls = reader_take(group, "tls");
    reject_without_tls(reader, group, "client_ca", tls != NULL);
    reject_without_tls(reader, group, "alpn", tls != NULL);
    if (!tls || !(service->tls = read_certificates(reader, tls)))
        return;
    if (service->settings && service->handler->tls_usage)
        service->tls_usage = service->handler->tls_usage(service);
    read_client_ca(reader, group, service->tls);
    read_alpn(reader, group, service->tls, service->tls_usage.default_alpn);
    if (reader->errors > errors || reader->shortage || !service->name)
        return;

    /* A sender that never reads would close with tickets unread, and that reset loses its data. */
    bool issues_tickets = service->expects_reply;
    char cause[TLS_CAUSE_SIZE];
    if (!tls_server_start(service->tls, service->name, issues_tickets, cause))
        reader_complain_of(reader, group, "tls", "%s", cause);
}

static void warn_of(const struct service_config *service, const struct tls_certificate *certificate,
                    const char *what, time_t moment)
{
    char text[sizeof "-2147483648-12-31 23:59:59"] = "";
    struct tm parts;
    if (gmtime_r(&moment, &parts))
        strftime(text, sizeof text, "%F %T", &parts);
    log_event(LOG_LEVEL_WARNING, "%s: the certificate %s %s %s UTC, so clients will refuse it",
              service->name, certificate->path, what, text);
}

void config_warn_of_certificates(const struct service_config *service)
{
    time_t now = time(NULL);
    for (size_t i = 0; service->tls && i < service->tls->certificate_count; i++) {
        const struct tls_certificate *certificate = &service->tls->certificates[i];
        if (certificate->valid_until_s < now)
            warn_of(service, certificate, "expired on", (time_t)certificate->valid_until_s);
        else if (certificate->valid_from_s > now)
            warn_of(service, certificate, "is not valid before", (time_t)certificate->valid_from_s);
    }
}
