#include "lifecycle/baseline.h"

#include <errno.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>

#include "channel/overview.h"
#include "service/service.h"
#include "service/stats.h"

struct entry {
    struct list link;
    char service[SERVICE_NAME_SIZE], upstream[TARGET_TEXT_SIZE]; /* The second may be empty. */
    struct baseline baseline;
};

static struct list entries = LIST_INIT(entries);

static bool is_in_force(const struct entry *entry, const struct snapshot *snapshot)
{
    const struct service_row *service = snapshot_find_service(snapshot, entry->service);
    if (!service || !entry->upstream[0])
        return service && service->listed && service->drained;
    const struct upstream_row *upstream = snapshot_find_upstream(service, entry->upstream);
    return upstream && upstream->drained;
}

/* Forgets the drains that are over as it goes. */
static struct entry *find(const struct snapshot *snapshot, const char *service,
                          const char *upstream)
{
    LIST_EACH (at, &entries) {
        struct entry *entry = CONTAINER_OF(at, struct entry, link);
        if (!is_in_force(entry, snapshot)) {
            list_remove(at);
            free(entry);
        } else if (strcmp(entry->service, service) == 0 && strcmp(entry->upstream, upstream) == 0) {
            return entry;
        }
    }
    return NULL;
}

static struct entry *add(const char *service, const char *upstream, bool is_shared)
{
    struct entry *entry = malloc(sizeof *entry);
    if (!entry)
        return NULL;
    snprintf(entry->service, sizeof entry->service, "%s", service);
    snprintf(entry->upstream, sizeof entry->upstream, "%s", upstream);
    entry->baseline = (struct baseline){stats_of_name(service), stats_of_process(), is_shared};
    list_append(&entries, &entry->link);
    return entry;
}

int baseline_take(const char *service, const char *upstream, struct baseline *baseline)
{
    struct snapshot snapshot = {0};
    struct entry *entry = NULL;
    overview_take(&snapshot);
    upstream = upstream ? upstream : "";
    if (!snapshot.failed && !(entry = find(&snapshot, service, upstream)))
        entry = add(service, upstream,
                    upstream[0] && (!snapshot_is_complete(&snapshot) ||
                                    snapshot_unlisted_users(&snapshot, upstream) > 0));
    snapshot_free(&snapshot);
    if (!entry)
        return -ENOMEM;
    *baseline = entry->baseline;
    return 0;
}

static void note_if_removed(const char *name, const struct totals *totals, void *any_removed)
{
    (void)totals;
    *(bool *)any_removed |= !services_find(name);
}

void baseline_take_inherited(void)
{
    bool any_removed = false; /* The predecessor has yet to say which upstreams those use. */
    stats_visit(note_if_removed, &any_removed);
    struct snapshot snapshot = {0};
    overview_take(&snapshot);
    for (size_t i = 0; i < snapshot.service_count; i++) {
        const struct service_row *service = &snapshot.services[i];
        if (service->drained)
            add(service->name, "", false);
        for (size_t j = 0; j < service->upstream_count; j++)
            if (service->upstreams[j].drained)
                add(service->name, service->upstreams[j].text, any_removed);
    }
    snapshot_free(&snapshot);
}
