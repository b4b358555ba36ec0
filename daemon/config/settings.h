/*
 * The config as plain data, and the tables of the keys that do not belong to a handler.
 *
 * A service's settings never change once loaded, so any thread that holds a reference may read
 * them. Each service has its own count, so that one which outlives a reload keeps nothing else.
 */
#pragma once

#include <stdatomic.h>

#include "config/handler.h"

enum { WORKERS_MAX = 256, SERVICES_MAX = 256, SERVICE_NAME_SIZE = 64 };

struct service_config {
    _Atomic size_t references;
    unsigned line;
    char *name;
    struct target listen;
    int64_t handler_index; /* Into the names that `handler` may be given, or CONFIG_UNSET. */
    char *module_path;
    int64_t silence_ms, last_call_ms; /* CONFIG_UNSET: they follow the stop's own times. */
    int64_t expects_reply, max_connections, backlog, idle_timeout_ms, keepalive_ms;
    int64_t log_connections, accept_proxy_protocol, handshake_timeout_ms;
    struct networks allow, deny;
    struct tls_server *tls; /* NULL for a service in the clear. */
    struct tls_usage tls_usage;

    const struct handler *handler;
    void *settings; /* The handler's own. */
};

struct shutdown_times {
    int64_t quiet_period_ms, timeout_ms, delay_ms, spread_ms;
};

struct config {
    const char *path; /* As given to config_load(), and not a copy. NULL for the defaults. */
    int64_t workers;  /* CONFIG_UNSET: one for each CPU. */
    int64_t offload_threads, max_buffered_bytes, upgrade_timeout_ms;
    int64_t log_format; /* enum log_format */
    char *pid_file, *control_socket;
    struct texts include;
    struct shutdown_times shutdown;
    struct service_config *services[SERVICES_MAX];
    size_t service_count;
    bool lists_services; /* Rather than having the default one. */
};

extern const struct setting process_settings[], shutdown_settings[]; /* Of struct config. */
extern const struct setting service_settings[];                      /* Of struct service_config. */
