#include "config/settings.h"

#define TOP(field) offsetof(struct config, field)
#define OWN(field) offsetof(struct service_config, field)

/* The values of `handler`, in the order in which builtin/handlers.c lists the handlers. */
static const char *const handler_names[] = {"echo", "proxy", "spool", "status", NULL};

/* In the order of enum log_format. */
static const char *const log_formats[] = {"text", "json", NULL};

/* clang-format off */
const struct setting process_settings[] = {
    {"include", SETTING_TEXTS, APPLIES, TOP(include), NULL, 0, 64, NULL},
    {"workers", SETTING_INTEGER, NEW_PROCESS, TOP(workers), NULL, 1, WORKERS_MAX, NULL},
    {"offload_threads", SETTING_INTEGER, NEW_PROCESS, TOP(offload_threads), "8", 1, 256, NULL},
    {"pid_file", SETTING_TEXT, NEW_PROCESS, TOP(pid_file), NULL, 1, 4095, NULL},
    {"control_socket", SETTING_TEXT, NEW_PROCESS, TOP(control_socket), NULL, 1, 107, NULL},
    {"max_buffered", SETTING_SIZE, APPLIES, TOP(max_buffered_bytes), "256MiB", MIB, MIB * MIB, NULL},
    {"upgrade_timeout", SETTING_DURATION, APPLIES, TOP(upgrade_timeout_ms), "30s", 100, HOUR, NULL},
    {"log_format", SETTING_CHOICE, APPLIES, TOP(log_format), "text", 0, 0, log_formats},
    {0},
};

const struct setting shutdown_settings[] = {
    {"quiet_period", SETTING_DURATION, APPLIES, TOP(shutdown.quiet_period_ms), "2s", 0, DAY, NULL},
    {"timeout", SETTING_DURATION, APPLIES, TOP(shutdown.timeout_ms), "15s", 0, DAY, NULL},
    {"delay", SETTING_DURATION, APPLIES, TOP(shutdown.delay_ms), "0", 0, DAY, NULL},
    {"spread", SETTING_DURATION, APPLIES, TOP(shutdown.spread_ms), "0", 0, DAY, NULL},
    {0},
};

const struct setting service_settings[] = {
    {"name", SETTING_TEXT, REPLACES, OWN(name), NULL, 1, SERVICE_NAME_SIZE - 1, NULL},
    {"listen", SETTING_ADDRESS, REPLACES, OWN(listen), NULL, 0, 0, NULL},
    {"handler", SETTING_CHOICE, REPLACES, OWN(handler_index), NULL, 0, 0, handler_names},
    {"module", SETTING_TEXT, REPLACES, OWN(module_path), NULL, 1, 4095, NULL},
    {"expects_reply", SETTING_BOOLEAN, REPLACES, OWN(expects_reply), "true", 0, 1, NULL},
    {"silence", SETTING_DURATION, APPLIES, OWN(silence_ms), NULL, 0, DAY, NULL},
    {"last_call", SETTING_DURATION, APPLIES, OWN(last_call_ms), NULL, 0, DAY, NULL},
    {"max_connections", SETTING_INTEGER, APPLIES, OWN(max_connections), "0", 0, INT32_MAX, NULL},
    {"backlog", SETTING_INTEGER, APPLIES, OWN(backlog), "4096", 1, 1000000, NULL},
    {"idle_timeout", SETTING_DURATION, APPLIES, OWN(idle_timeout_ms), "0", 0, 30 * DAY, NULL},
    {"keepalive", SETTING_DURATION, APPLIES, OWN(keepalive_ms), "60s", 0, 9 * HOUR, NULL},
    {"allow", SETTING_NETWORKS, APPLIES, OWN(allow), NULL, 1, 4096, NULL},
    {"deny", SETTING_NETWORKS, APPLIES, OWN(deny), NULL, 0, 4096, NULL},
    {"log_connections", SETTING_BOOLEAN, APPLIES, OWN(log_connections), "false", 0, 1, NULL},
    {"accept_proxy_protocol", SETTING_BOOLEAN, APPLIES, OWN(accept_proxy_protocol), "false", 0, 1, NULL},
    {"handshake_timeout", SETTING_DURATION, APPLIES, OWN(handshake_timeout_ms), "5s", 1, HOUR, NULL},
    {0},
};
/* clang-format on */
