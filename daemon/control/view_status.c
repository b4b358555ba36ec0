#include <inttypes.h>
#include <unistd.h>

#include "channel/budget.h"
#include "channel/worker.h"
#include "control/views.h"
#include "handlers/upstream.h"

static bool is_shown(const struct service *service)
{
    return service->stage == SERVICE_LISTED || service->open > 0;
}

static const char *service_state(struct service *service)
{
    if (service->stage != SERVICE_LISTED)
        return "removed";
    if (!service_is_drained(service))
        return "serving";
    return service->open > 0 ? "draining" : "drained";
}

static const char *upstream_state(const struct upstream_view *upstream)
{
    if (upstream->drained)
        return upstream->channels > 0 ? "draining" : "drained";
    return upstream->down ? "down" : "up";
}

static void put_service_json(struct buffer *out, struct service *service)
{
    buffer_printf(out, "{\"name\":");
    buffer_append_quoted(out, service->name);
    buffer_printf(out, ",\"handler\":");
    buffer_append_quoted(out, config_handler_name(service->origin));
    buffer_printf(out, ",\"listen\":");
    buffer_append_quoted(out, service->origin->listen.text);
    buffer_printf(out, ",\"state\":\"%s\",\"channels\":%zu", service_state(service), service->open);
    struct totals totals = service_totals(service);
    for (int i = 0; i < COUNTERS; i++)
        buffer_printf(out, ",\"%s\":%" PRIu64, counter_labels[i].name, totals.values[i]);

    buffer_printf(out, ",\"upstreams\":[");
    struct upstream_view upstreams[UPSTREAMS_MAX];
    for (size_t i = 0, count = upstreams_view(service, upstreams); i < count; i++) {
        buffer_printf(out, "%s{\"address\":", i > 0 ? "," : "");
        buffer_append_quoted(out, upstreams[i].text);
        buffer_printf(out, ",\"state\":\"%s\",\"channels\":%zu}", upstream_state(&upstreams[i]),
                      upstreams[i].channels);
    }
    buffer_printf(out, "]}");
}

static void put_json(struct buffer *out, const char *state, uint64_t uptime_ms)
{
    buffer_printf(out,
                  "{\"pid\":%d,\"version\":\"%s\",\"state\":\"%s\",\"uptime_ms\":%" PRIu64
                  ",\"workers\":%zu,\"channels\":%zu,\"buffered_bytes\":%zu,\"services\":[",
                  getpid(), LULLD_VERSION, state, uptime_ms, workers.group.count, services_open(),
                  budget_buffered_bytes());
    size_t shown = 0;
    SERVICES_EACH (service) {
        if (is_shown(service)) {
            buffer_printf(out, "%s", shown++ > 0 ? "," : "");
            put_service_json(out, service);
        }
    }
    buffer_printf(out, "]}\n");
}

static void put_service_rows(struct buffer *out, struct service *service)
{
    struct totals totals = service_totals(service);
    buffer_printf(out, "%-14s %-10s %-22s %-9s %8zu %10" PRIu64 " %6" PRIu64 "\n", service->name,
                  config_handler_name(service->origin), service->origin->listen.text,
                  service_state(service), service->open, totals.values[COUNTER_ACCEPTED],
                  totals.values[COUNTER_CUT]);
    struct upstream_view upstreams[UPSTREAMS_MAX];
    for (size_t i = 0, count = upstreams_view(service, upstreams); i < count; i++)
        buffer_printf(out, "%-14s %-10s %-22s %-9s %8zu\n", "", "upstream", upstreams[i].text,
                      upstream_state(&upstreams[i]), upstreams[i].channels);
}

static void put_text(struct buffer *out, const char *state, uint64_t uptime_ms)
{
    uint64_t seconds = uptime_ms / 1000;
    buffer_printf(out, "lulld %s, pid %d, %s, up %" PRIu64 ":%02d:%02d\n", LULLD_VERSION, getpid(),
                  state, seconds / 3600, (int)(seconds / 60 % 60), (int)(seconds % 60));
    buffer_printf(out, "%zu workers, %zu channels, %zu bytes buffered\n\n", workers.group.count,
                  services_open(), budget_buffered_bytes());
    buffer_printf(out, "%-14s %-10s %-22s %-9s %8s %10s %6s\n", "SERVICE", "HANDLER", "ADDRESS",
                  "STATE", "CHANNELS", "ACCEPTED", "CUT");
    SERVICES_EACH (service)
        if (is_shown(service))
            put_service_rows(out, service);
}

void view_status(struct buffer *out, bool json, const char *state, uint64_t uptime_ms)
{
    (json ? put_json : put_text)(out, state, uptime_ms);
}
