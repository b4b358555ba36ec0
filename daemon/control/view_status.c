#include <inttypes.h>
#include <unistd.h>

#include "control/views.h"

static bool is_shown(const struct service_row *service)
{
    return service->listed || service->channels > 0;
}

static const char *service_state(const struct snapshot *snapshot, const struct service_row *service)
{
    if (!service->listed)
        return "removed";
    if (!service->drained)
        return "serving";
    return snapshot_is_unused(snapshot, service->name, NULL) ? "drained" : "draining";
}

static const char *upstream_state(const struct snapshot *snapshot,
                                  const struct service_row *service,
                                  const struct upstream_row *upstream)
{
    if (!upstream->listed)
        return "removed";
    if (upstream->drained)
        return snapshot_is_unused(snapshot, service->name, upstream->text) ? "drained" : "draining";
    if (upstream->health == HEALTH_DOWN)
        return "down";
    return upstream->awaits_check ? "checking" : "up";
}

static void put_service_json(struct buffer *out, const struct snapshot *snapshot,
                             const struct service_row *service)
{
    buffer_printf(out, "{\"name\":");
    buffer_append_quoted(out, service->name);
    buffer_printf(out, ",\"handler\":");
    buffer_append_quoted(out, service->handler);
    buffer_printf(out, ",\"listen\":");
    buffer_append_quoted(out, service->listen);
    buffer_printf(out, ",\"addresses\":[");
    buffer_append_quoted(out, service->listen);
    for (size_t i = 0; i < service->more_address_count; i++) {
        buffer_printf(out, ",");
        buffer_append_quoted(out, service->more_addresses[i]);
    }
    buffer_printf(out, "],\"state\":\"%s\",\"channels\":%zu,\"channels_held\":%zu",
                  service_state(snapshot, service), service->channels, service->held);
    for (int i = 0; i < COUNTERS; i++)
        if (counter_labels[i].name)
            buffer_printf(out, ",\"%s\":%" PRIu64, counter_labels[i].name,
                          service->totals.values[i]);

    buffer_printf(out, ",\"upstreams\":[");
    for (size_t i = 0; i < service->upstream_count; i++) {
        const struct upstream_row *upstream = &service->upstreams[i];
        buffer_printf(out, "%s{\"address\":", i > 0 ? "," : "");
        buffer_append_quoted(out, upstream->text);
        buffer_printf(out, ",\"state\":\"%s\",\"channels\":%zu,\"health\":\"%s\",\"backup\":%s}",
                      upstream_state(snapshot, service, upstream), upstream->channels,
                      health_names[upstream->health], upstream->backup ? "true" : "false");
    }
    buffer_printf(out, "]}");
}

static void put_json(struct buffer *out, const struct view_process *process,
                     const struct snapshot *snapshot)
{
    buffer_printf(out,
                  "{\"pid\":%d,\"version\":\"%s\",\"state\":\"%s\",\"uptime_ms\":%" PRIu64
                  ",\"workers\":%zu,\"channels\":%zu,\"buffered_bytes\":%zu,\"services\":[",
                  getpid(), LULLD_VERSION, process->state, process->uptime_ms, process->workers,
                  snapshot_channels(snapshot), snapshot->buffered_bytes);
    for (size_t i = 0, shown = 0; i < snapshot->service_count; i++) {
        if (is_shown(&snapshot->services[i])) {
            buffer_printf(out, "%s", shown++ > 0 ? "," : "");
            put_service_json(out, snapshot, &snapshot->services[i]);
        }
    }
    buffer_printf(out, "],\"earlier_tasks_dropped\":%" PRIu64 ",\"earlier_failures\":%" PRIu64 ",",
                  snapshot->losses.tasks_dropped, snapshot->losses.failures);
    view_earlier_processes(out, true, snapshot);
    buffer_printf(out, "}\n");
}

static void put_service_rows(struct buffer *out, const struct snapshot *snapshot,
                             const struct service_row *service)
{
    buffer_printf(out, "%-14s %-10s %-22s %-9s %8zu %10" PRIu64 " %6" PRIu64 "\n", service->name,
                  service->handler, service->listen, service_state(snapshot, service),
                  service->channels, service->totals.values[COUNTER_ACCEPTED],
                  service->totals.values[COUNTER_CUT]);
    for (size_t i = 0; i < service->more_address_count; i++)
        buffer_printf(out, "%-14s %-10s %s\n", "", "", service->more_addresses[i]);
    for (size_t i = 0; i < service->upstream_count; i++) {
        const struct upstream_row *upstream = &service->upstreams[i];
        buffer_printf(out, "%-14s %-10s %-22s %-9s %8zu\n", "",
                      upstream->backup ? "backup" : "upstream", upstream->text,
                      upstream_state(snapshot, service, upstream), upstream->channels);
    }
    if (service->held > 0)
        buffer_printf(out, "%-14s %-10s %-22s %-9s %8zu\n", "", "clients", "-", "held",
                      service->held);
}

static void put_text(struct buffer *out, const struct view_process *process,
                     const struct snapshot *snapshot)
{
    uint64_t seconds = process->uptime_ms / 1000;
    buffer_printf(out, "lulld %s, pid %d, %s, up %" PRIu64 ":%02d:%02d\n", LULLD_VERSION, getpid(),
                  process->state, seconds / 3600, (int)(seconds / 60 % 60), (int)(seconds % 60));
    buffer_printf(out, "%zu workers, %zu channels, %zu bytes buffered\n", process->workers,
                  snapshot_channels(snapshot), snapshot->buffered_bytes);
    view_earlier_processes(out, false, snapshot);
    if (snapshot->losses.tasks_dropped > 0 || snapshot->losses.failures > 0)
        buffer_printf(out,
                      "earlier processes dropped %" PRIu64 " tasks, and %" PRIu64
                      " were stuck or died; see the log\n",
                      snapshot->losses.tasks_dropped, snapshot->losses.failures);
    buffer_printf(out, "\n%-14s %-10s %-22s %-9s %8s %10s %6s\n", "SERVICE", "HANDLER", "ADDRESS",
                  "STATE", "CHANNELS", "ACCEPTED", "CUT");
    for (size_t i = 0; i < snapshot->service_count; i++)
        if (is_shown(&snapshot->services[i]))
            put_service_rows(out, snapshot, &snapshot->services[i]);
}

void view_status(struct buffer *out, bool json, const struct view_process *process,
                 const struct snapshot *snapshot)
{
    (json ? put_json : put_text)(out, process, snapshot);
    out->failed |= snapshot->failed;
}
