/*
 * The config as plain data. Every number, boolean and choice is an int64_t, so that one table can
 * fill them all.
 *
 * A service's settings never change once loaded, so any thread that holds a reference may read
 * them. Each service has its own count, so that one which outlives a reload keeps nothing else.
 */
#pragma once

#include <stdatomic.h>

#include "base/address.h"
#include "lull.h"

enum { CONFIG_UNSET = -1, WORKERS_MAX = 256, SERVICES_MAX = 256, UPSTREAMS_MAX = 64 };
enum { SERVICE_NAME_SIZE = 64 };

#define CONFIG_DEFAULT_ADDRESS                                                                     \
    "127.0.0.1:7007" /* Of the echo that runs if no service is listed.                             \
                      */

/* In the order of their names in settings.c. */
enum handler { HANDLER_ECHO, HANDLER_PROXY, HANDLER_SPOOL, HANDLER_STATUS };
enum framing { FRAMING_NONE, FRAMING_LINE, FRAMING_LENGTH, FRAMING_OCTET_COUNT };
enum byte_order { BYTE_ORDER_BIG, BYTE_ORDER_LITTLE };
enum balance { BALANCE_ROUND_ROBIN, BALANCE_LEAST_CONNECTIONS, BALANCE_SOURCE_HASH };
enum proxy_protocol { PROXY_PROTOCOL_NONE, PROXY_PROTOCOL_V1, PROXY_PROTOCOL_V2 };

struct targets {
    struct target *items;
    size_t count;
};

struct networks {
    struct network *items;
    size_t count;
};

/* The value of one of a module's own settings. */
struct module_value {
    char *text;
    int64_t number;
};

struct service_config {
    _Atomic size_t references;
    unsigned line;

    char *name;
    struct target listen;
    int64_t handler; /* CONFIG_UNSET for a module. */
    char *module_path;
    int64_t silence_ms, last_call_ms; /* CONFIG_UNSET: they follow the stop's own times. */
    int64_t expects_reply, max_connections, backlog, idle_timeout_ms, keepalive_ms;
    int64_t log_connections, accept_proxy_protocol;
    struct networks allow, deny;

    const struct lull_module *module; /* NULL for the proxy. */
    struct module_value *values;      /* In the order of module->settings. */
    int64_t framing, length_bytes, byte_order, max_message_bytes, max_output_bytes;

    struct targets upstreams;
    int64_t balance, send_proxy_protocol;
    int64_t connect_timeout_ms, fail_timeout_ms, health_interval_ms, resolve_interval_ms;
};

struct shutdown_times {
    int64_t quiet_period_ms, timeout_ms, delay_ms;
};

struct config {
    const char *path; /* As given to config_load(), and not a copy. NULL for the defaults. */
    int64_t workers;  /* CONFIG_UNSET: one for each CPU. */
    int64_t offload_threads, max_buffered_bytes, upgrade_timeout_ms;
    char *pid_file, *control_socket;
    struct shutdown_times shutdown;
    struct service_config *services[SERVICES_MAX];
    size_t service_count;
    bool lists_services; /* Rather than having the default one. */
};

/* Finds a service's module, by `handler` or `module_path`; or returns NULL and says why. */
typedef const struct lull_module *config_module_finder(const struct service_config *service,
                                                       char *cause, size_t cause_size);

/*
 * Loads the file, or with a NULL path the defaults. For a reload, `running` is the config in force,
 * and what cannot change without a new process is an error. Returns 0; -EINVAL after adding a
 * "FILE:LINE: cause" line to `problems` for every error; or -ENOMEM, -EMFILE or -ENFILE.
 */
int config_load(const char *path, const struct config *running, config_module_finder *find_module,
                struct buffer *problems, struct config **config);

void config_free(struct config *config); /* Takes NULL. */

void service_config_retain(const struct service_config *service);
void service_config_release(const struct service_config *service);

/* Frees its lists of upstreams and networks. Only for a service that has ended. */
void service_config_shrink(const struct service_config *service);

/* Whether a running service can take on `next` in place, rather than be replaced. */
bool config_service_can_become(const struct service_config *now, const struct service_config *next);

/* Whether lulld itself gives that key a meaning in a module's service. */
bool config_is_service_key(const char *key);

const char *config_handler_name(const struct service_config *service);

static inline bool config_is_proxy(const struct service_config *service)
{
    return service->handler == HANDLER_PROXY;
}

/* The value of one of the module's own settings; NULL if it declares no such key. */
const struct module_value *config_module_value(const struct service_config *service,
                                               const char *key);
