#include "handlers/metrics.h"

#include <inttypes.h>

#include "channel/budget.h"
#include "channel/worker.h"
#include "handlers/upstream.h"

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

/* A service's name needs no escaping: the config allows only letters, digits and "_.-". */
static void write_services(struct buffer *out)
{
    for (int i = 0; i < COUNTERS; i++) {
        describe(out, counter_labels[i].name, "_total", counter_labels[i].help);
        SERVICES_EACH (service)
            if (service->stage == SERVICE_LISTED)
                buffer_printf(out, "lulld_%s_total{service=\"%s\"} %" PRIu64 "\n",
                              counter_labels[i].name, service->name,
                              service_totals(service).values[i]);
    }
    describe(out, "channels_open", "", "Connections open now.");
    SERVICES_EACH (service)
        if (service->stage == SERVICE_LISTED)
            buffer_printf(out, "lulld_channels_open{service=\"%s\"} %zu\n", service->name,
                          service->open);
}

static void write_upstreams(struct buffer *out, const char *name, const char *help, bool health)
{
    describe(out, name, "", help);
    SERVICES_EACH (service) {
        struct upstream_view views[UPSTREAMS_MAX];
        size_t count = service->stage == SERVICE_LISTED ? upstreams_view(service, views) : 0;
        for (size_t i = 0; i < count; i++) {
            buffer_printf(out, "lulld_%s{service=\"%s\",upstream=", name, service->name);
            buffer_append_quoted(out, views[i].text);
            buffer_printf(out, "} %zu\n", health ? !views[i].down : views[i].channels);
        }
    }
}

void metrics_write(struct buffer *out)
{
    write_services(out);
    write_upstreams(out, "upstream_up", "Whether the last attempt to connect worked.", true);
    write_upstreams(out, "upstream_channels_open", "Connections open to the upstream.", false);

    uint64_t tasks_run = 0;
    for (size_t i = 0; i < workers.group.count; i++)
        tasks_run += workers.group.loops[i].tasks_run;
    write_single(out, "tasks_run", "_total", "Tasks that this process has run.", tasks_run);
    write_single(out, "buffered_bytes", "", "Memory that holds unsent output and unhandled input.",
                 budget_buffered_bytes());
    write_single(out, "stopping", "", "Whether a stop has begun.", workers.unready);
    describe(out, "build_info", "", "The version of lulld.");
    buffer_printf(out, "lulld_build_info{version=\"" LULLD_VERSION "\"} 1\n");
}
