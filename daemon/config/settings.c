#include "config/settings.h"

#define SECOND 1000LL
#define HOUR (3600 * SECOND)
#define DAY (24 * HOUR)
#define MIB (1024LL * 1024)

#define APPLIES RELOAD_APPLIES
#define REPLACES RELOAD_REPLACES_SERVICE
#define NEW_PROCESS RELOAD_NEEDS_NEW_PROCESS

#define TOP(field) offsetof(struct config, field)
#define OWN(field) offsetof(struct service_config, field)

const char *const handler_names[] = {"echo", "proxy", "spool", "status", NULL};
static const char *const framings[] = {"none", "line", "length", "octet_count", NULL};
static const char *const byte_orders[] = {"big", "little", NULL};
static const char *const balances[] = {"round_robin", "least_connections", "source_hash", NULL};
static const char *const proxy_protocols[] = {"none", "v1", "v2", NULL};

/* clang-format off */
const struct setting process_settings[] = {
    {"workers", SETTING_INTEGER, NEW_PROCESS, TOP(workers), NULL, 1, WORKERS_MAX, NULL},
    {"offload_threads", SETTING_INTEGER, NEW_PROCESS, TOP(offload_threads), "8", 1, 256, NULL},
    {"pid_file", SETTING_TEXT, NEW_PROCESS, TOP(pid_file), NULL, 1, 4095, NULL},
    {"control_socket", SETTING_TEXT, NEW_PROCESS, TOP(control_socket), NULL, 1, 107, NULL},
    {"max_buffered", SETTING_SIZE, APPLIES, TOP(max_buffered_bytes), "256MiB", MIB, MIB * MIB, NULL},
    {"upgrade_timeout", SETTING_DURATION, APPLIES, TOP(upgrade_timeout_ms), "30s", 100, HOUR, NULL},
    {0},
};

const struct setting shutdown_settings[] = {
    {"quiet_period", SETTING_DURATION, APPLIES, TOP(shutdown.quiet_period_ms), "2s", 0, DAY, NULL},
    {"timeout", SETTING_DURATION, APPLIES, TOP(shutdown.timeout_ms), "15s", 0, DAY, NULL},
    {"delay", SETTING_DURATION, APPLIES, TOP(shutdown.delay_ms), "0", 0, DAY, NULL},
    {0},
};

const struct setting service_settings[] = {
    {"name", SETTING_TEXT, REPLACES, OWN(name), NULL, 1, SERVICE_NAME_SIZE - 1, NULL},
    {"listen", SETTING_ADDRESS, REPLACES, OWN(listen), NULL, 0, 0, NULL},
    {"handler", SETTING_CHOICE, REPLACES, OWN(handler), NULL, 0, 0, handler_names},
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
    {0},
};

const struct setting message_settings[] = {
    {"framing", SETTING_CHOICE, REPLACES, OWN(framing), NULL, 0, 0, framings},
    {"length_bytes", SETTING_INTEGER, REPLACES, OWN(length_bytes), "4", 1, 4, NULL},
    {"byte_order", SETTING_CHOICE, REPLACES, OWN(byte_order), "big", 0, 0, byte_orders},
    {"max_message", SETTING_SIZE, APPLIES, OWN(max_message_bytes), "1MiB", 1, 1024 * MIB, NULL},
    {"max_output", SETTING_SIZE, APPLIES, OWN(max_output_bytes), "64MiB", MIB, 1024 * MIB, NULL},
    {0},
};

const struct setting proxy_settings[] = {
    {"upstreams", SETTING_TARGETS, APPLIES, OWN(upstreams), NULL, 1, UPSTREAMS_MAX, NULL},
    {"balance", SETTING_CHOICE, APPLIES, OWN(balance), "round_robin", 0, 0, balances},
    {"connect_timeout", SETTING_DURATION, APPLIES, OWN(connect_timeout_ms), "5s", 1, HOUR, NULL},
    {"fail_timeout", SETTING_DURATION, APPLIES, OWN(fail_timeout_ms), "10s", 0, DAY, NULL},
    {"health_interval", SETTING_DURATION, APPLIES, OWN(health_interval_ms), "0", 0, DAY, NULL},
    {"resolve_interval", SETTING_DURATION, APPLIES, OWN(resolve_interval_ms), "30s", 100, DAY, NULL},
    {"send_proxy_protocol", SETTING_CHOICE, APPLIES, OWN(send_proxy_protocol), "none", 0, 0, proxy_protocols},
    {0},
};
/* clang-format on */
