#include "channel/overview.h"

#include <stdio.h>

#include "channel/budget.h"
#include "service/earlier.h"
#include "service/service.h"
#include "service/stats.h"

static void add_service(struct snapshot *snapshot, struct service *service, bool listed)
{
    size_t queued = service->queued;
    struct service_row row = {.background = service->background,
                              .listed = listed,
                              .drained = service_is_drained(service),
                              .channels = queued + service->open};
    snprintf(row.name, sizeof row.name, "%s", service->name);
    snprintf(row.handler, sizeof row.handler, "%s", service->origin->handler->name);
    const struct service_config *config = service_config(service);
    snprintf(row.listen, sizeof row.listen, "%s", config->listen.items[0].text);
    bool is_first_of_name = !snapshot_find_service(snapshot, row.name);
    struct service_row *added = snapshot_add_service(snapshot, &row);
    for (size_t i = 1; added && is_first_of_name && i < config->listen.count; i++)
        snapshot_add_address(snapshot, added, &config->listen.items[i]);
    service_config_release(config);
    if (added && service->ops->add_upstreams)
        service->ops->add_upstreams(service, listed, snapshot, added);
}

static void add_totals(const char *name, const struct totals *totals, void *snapshot)
{
    struct service_row *row = snapshot_find_service(snapshot, name);
    if (!row && totals_show_loss(totals)) {
        struct service_row gone = {.listed = false};
        snprintf(gone.name, sizeof gone.name, "%s", name);
        row = snapshot_add_service(snapshot, &gone);
    }
    if (row)
        row->totals = *totals;
}

/* A channel is counted before it stops being open, so the totals are read last and miss none. */
void overview_take(struct snapshot *snapshot)
{
    struct snapshot earlier = {0};
    earlier_add_to(&earlier); /* Likewise first, for a channel that is just arriving from there. */
    SERVICES_EACH (service)
        if (service->stage == SERVICE_LISTED)
            add_service(snapshot, service, true);
    SERVICES_EACH (service)
        if (service->stage > SERVICE_LISTED && (service->queued > 0 || service->open > 0))
            add_service(snapshot, service, false);
    snapshot->buffered_bytes = budget_buffered_bytes();
    snapshot_add_all(snapshot, &earlier);
    snapshot_free(&earlier);
    stats_visit(add_totals, snapshot);
    snapshot->losses = earlier_losses();
}

size_t overview_channels(void)
{
    return earlier_channels() + services_open();
}

void overview_count_as_cut(const struct snapshot *snapshot)
{
    for (size_t i = 0; i < snapshot->service_count; i++) {
        const struct service_row *service = &snapshot->services[i];
        if (service->channels > 0 && !service->background)
            stats_add(service->name, &(struct totals){.values[COUNTER_CUT] = service->channels});
    }
}
