#include "builtin/metrics.h"

#include <inttypes.h>

#include "channel/overview.h"
#include "service/worker.h"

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

static void write_upstreams(struct buffer *out, const struct snapshot *snapshot, const char *name,
                            const char *help, bool health)
{
    describe(out, name, "", help);
    for (size_t i = 0; i < snapshot->service_count; i++) {
        const struct service_row *service = &snapshot->services[i];
        for (size_t j = 0; j < service->upstream_count; j++) {
            const struct upstream_row *upstream = &service->upstreams[j];
            if (health && !upstream->listed)
                continue;
            write_name(out, name, "", service);
            buffer_printf(out, ",upstream=");
            buffer_append_quoted(out, upstream->text);
            buffer_printf(out, "} %zu\n", health ? !upstream->down : upstream->channels);
        }
    }
}

void metrics_write(struct buffer *out)
{
    struct snapshot snapshot = {0};
    overview_take(&snapshot);
    write_services(out, &snapshot);
    write_durations(out, &snapshot);
    write_upstreams(out, &snapshot, "upstream_up", "Whether the last attempt to connect worked.",
                    true);
    write_upstreams(out, &snapshot, "upstream_channels_open", "Connections open to the upstream.",
                    false);

    uint64_t tasks_run = 0;
    for (size_t i = 0; i < workers.group.count; i++)
        tasks_run += workers.group.loops[i].tasks_run;
    write_single(out, "tasks_run", "_total", "Tasks that this process has run.", tasks_run);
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
