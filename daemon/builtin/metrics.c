#include "builtin/metrics.h"

#include <inttypes.h>
#include <stdio.h>
#include <string.h>

#include "channel/overview.h"
#include "service/module_counters.h"
#include "service/service.h"
#include "service/stats.h"
#include "tls/server.h"

static void describe(struct buffer *out, const char *name, const char *suffix, const char *help)
{
    buffer_printf(out, "# HELP lulld_%s%s %s\n# TYPE lulld_%s%s %s\n", name, suffix, help, name,
                  suffix, *suffix ? "counter" : "gauge");
}

static void write_single(struct buffer *out, const char *name, const char *suffix, const char *help,
                         uint64_t value)
{
    describe(out, name, suffix, help);
    buffer_printf(out, "lulld_%s%s %" PRIu64 "\n", name, suffix, value);
}

static void write_name(struct buffer *out, const char *name, const char *suffix,
                       const struct service_row *service)
{
    buffer_printf(out, "lulld_%s%s{service=", name, suffix);
    buffer_append_quoted(out, service->name);
}

static void write_services(struct buffer *out, const struct snapshot *snapshot)
{
    for (int counter = 0; counter < COUNTERS; counter++) {
        if (!counter_labels[counter].name)
            continue;
        describe(out, counter_labels[counter].name, "_total", counter_labels[counter].help);
        for (size_t i = 0; i < snapshot->service_count; i++) {
            write_name(out, counter_labels[counter].name, "_total", &snapshot->services[i]);
            buffer_printf(out, "} %" PRIu64 "\n", snapshot->services[i].totals.values[counter]);
        }
    }
    describe(out, "channels_open", "", "Connections open now.");
    for (size_t i = 0; i < snapshot->service_count; i++) {
        write_name(out, "channels_open", "", &snapshot->services[i]);
        buffer_printf(out, "} %zu\n", snapshot->services[i].channels);
    }
    describe(out, "channels_held", "", "Clients that wait for an upstream now.");
    for (size_t i = 0; i < snapshot->service_count; i++) {
        write_name(out, "channels_held", "", &snapshot->services[i]);
        buffer_printf(out, "} %zu\n", snapshot->services[i].held);
    }
}

static void write_module_counters(struct buffer *out, const struct snapshot *snapshot)
{
    const char *described = "";
    MODULE_COUNTERS_EACH (counter) {
        const struct service_row *service = snapshot_find_service(snapshot, counter->service);
        if (!service)
            continue;
        char name[sizeof "module_" + MODULE_COUNTER_NAME_SIZE];
        snprintf(name, sizeof name, "module_%s", counter->name);
        if (strcmp(described, counter->name) != 0)
            describe(out, name, "_total", counter->help);
        described = counter->name;
        write_name(out, name, "_total", service);
        buffer_printf(out, "} %" PRIu64 "\n", (uint64_t)counter->value);
    }
}

static void write_histogram(struct buffer *out, const char *name, const struct service_row *service)
{
    const uint64_t *values = service->totals.values;
    uint64_t count = 0;
    for (unsigned bucket = 0; bucket <= DURATION_BOUNDS; bucket++) {
        count += values[COUNTER_FIRST_BUCKET + bucket];
        write_name(out, name, "_bucket", service);
        if (bucket < DURATION_BOUNDS)
            buffer_printf(out, ",le=\"%g\"", duration_bounds_ms[bucket] / 1000.0);
        else
            buffer_printf(out, ",le=\"+Inf\"");
        buffer_printf(out, "} %" PRIu64 "\n", count);
    }
    write_name(out, name, "_sum", service);
    buffer_printf(out, "} %.3f\n", (double)values[COUNTER_DURATION_MS] / 1000);
    write_name(out, name, "_count", service);
    buffer_printf(out, "} %" PRIu64 "\n", count);
}

static void write_durations(struct buffer *out, const struct snapshot *snapshot)
{
    const char *name = "request_duration_seconds";
    buffer_printf(out,
                  "# HELP lulld_%s From relaying a request to the end of its reply.\n# TYPE "
                  "lulld_%s histogram\n",
                  name, name);
    for (size_t i = 0; i < snapshot->service_count; i++)
        if (snapshot->services[i].upstream_count > 0)
            write_histogram(out, name, &snapshot->services[i]);
}

/* One metric of one upstream. */
struct sample {
    struct buffer *out;
    const char *name;
    const struct service_row *service;
    const struct upstream_row *upstream;
};

/* `state` may be NULL. */
static void write_sample(const struct sample *sample, const char *state, size_t value)
{
    write_name(sample->out, sample->name, "", sample->service);
    buffer_printf(sample->out, ",upstream=");
    buffer_append_quoted(sample->out, sample->upstream->text);
    if (state)
        buffer_printf(sample->out, ",state=\"%s\"", state);
    buffer_printf(sample->out, "} %zu\n", value);
}

static void write_up(const struct sample *sample)
{
    const struct upstream_row *upstream = sample->upstream;
    if (upstream->listed && (upstream->drained || upstream->health != HEALTH_UNKNOWN))
        write_sample(sample, NULL, !upstream->drained && upstream->health == HEALTH_UP);
}

static void write_state(const struct sample *sample)
{
    const struct upstream_row *upstream = sample->upstream;
    if (!upstream->listed)
        return;
    for (enum health health = 0; health < HEALTHS; health++)
        write_sample(sample, health_names[health],
                     !upstream->drained && upstream->health == health);
    write_sample(sample, "drained", upstream->drained);
}

static void write_channels(const struct sample *sample)
{
    write_sample(sample, NULL, sample->upstream->channels);
}

static void write_upstreams(struct buffer *out, const struct snapshot *snapshot, const char *name,
                            const char *help, void (*write)(const struct sample *sample))
{
    describe(out, name, "", help);
    for (size_t i = 0; i < snapshot->service_count; i++) {
        const struct service_row *service = &snapshot->services[i];
        for (size_t j = 0; j < service->upstream_count; j++)
            write(&(struct sample){out, name, service, &service->upstreams[j]});
    }
}

/* A label must be UTF-8 and a path need not be, so it is percent-encoded. */
static void write_path(struct buffer *out, const char *path)
{
    buffer_append(out, "\"", 1);
    for (; *path; path++) {
        bool is_plain = *path >= ' ' && *path <= '~' && !strchr("\"\\%", *path);
        buffer_printf(out, is_plain ? "%c" : "%%%02X", (unsigned char)*path);
    }
    buffer_append(out, "\"", 1);
}

static void write_expiries(struct buffer *out, const char *name,
                           const struct service_config *config)
{
    for (size_t i = 0; config->tls && i < config->tls->certificate_count; i++) {
        buffer_printf(out, "lulld_%s{service=\"%s\",certificate=", name, config->name);
        write_path(out, config->tls->certificates[i].path);
        buffer_printf(out, "} %" PRId64 "\n", config->tls->certificates[i].valid_until_s);
    }
}

static void write_certificates(struct buffer *out)
{
    const char *name = "tls_certificate_expiry_timestamp_seconds";
    describe(out, name, "", "When the certificate expires, in Unix time.");
    SERVICES_EACH (service) {
        if (services_find(service->name) != service || !service_enter(service))
            continue;
        const struct service_config *config = service_config(service);
        write_expiries(out, name, config);
        service_config_release(config);
        service_leave(service);
    }
}

void metrics_write(struct buffer *out)
{
    struct snapshot snapshot = {0};
    overview_take(&snapshot);
    write_services(out, &snapshot);
    write_module_counters(out, &snapshot);
    write_durations(out, &snapshot);
    write_upstreams(out, &snapshot, "upstream_up",
                    "Whether it is up and not drained. Absent until that is known.", write_up);
    write_upstreams(out, &snapshot, "upstream_state",
                    "1 for the one state that the upstream is in.", write_state);
    write_upstreams(out, &snapshot, "upstream_channels_open", "Connections open to the upstream.",
                    write_channels);
    write_certificates(out);

    uint64_t tasks_run = 0;
    for (size_t i = 0; i < workers.group.count; i++)
        tasks_run += workers.group.loops[i].tasks_run;
    write_single(out, "tasks_run", "_total", "Tasks that this process has run.", tasks_run);
    write_single(out, "reloads_failed", "_total", "Reloads that this process has refused.",
                 stats_reloads_failed);
    write_single(out, "buffered_bytes", "", "Memory that holds unsent output and unhandled input.",
                 snapshot.buffered_bytes);
    write_single(out, "earlier_processes", "", "Processes from before an upgrade that still drain.",
                 snapshot.process_count);
    write_single(out, "stopping", "", "Whether a stop has begun.", workers.unready);
    write_single(out, "earlier_tasks_dropped", "_total",
                 "Tasks that earlier processes have dropped since this one started.",
                 snapshot.losses.tasks_dropped);
    write_single(out, "earlier_failures", "_total",
                 "Earlier processes that were stuck or died since this one started.",
                 snapshot.losses.failures);
    describe(out, "build_info", "", "The version of lulld.");
    buffer_printf(out, "lulld_build_info{version=\"" LULLD_VERSION "\"} 1\n");
    out->failed |= snapshot.failed;
    snapshot_free(&snapshot);
}
