#include "proxy/cycle.h"

enum visit { VISIT_NOT_YET, VISIT_ON_PATH, VISIT_DONE };

/* A depth-first search. It goes no deeper than SERVICES_MAX. */
static bool search(const struct config *config, size_t from, enum visit visits[SERVICES_MAX],
                   struct cycle *cycle)
{
    const struct targets *upstreams = &config->services[from]->upstreams;
    visits[from] = VISIT_ON_PATH;
    for (size_t i = 0; i < upstreams->count; i++) {
        for (size_t to = 0; to < config->service_count; to++) {
            const struct service_config *next = config->services[to];
            if (visits[to] == VISIT_DONE || !target_reaches(&upstreams->items[i], &next->listen))
                continue;
            *cycle = (struct cycle){from, &upstreams->items[i], next};
            if (visits[to] == VISIT_ON_PATH || search(config, to, visits, cycle))
                return true;
        }
    }
    visits[from] = VISIT_DONE;
    return false;
}

bool cycle_find(const struct config *config, struct cycle *cycle)
{
    enum visit visits[SERVICES_MAX] = {VISIT_NOT_YET};
    for (size_t i = 0; i < config->service_count; i++)
        if (visits[i] == VISIT_NOT_YET && search(config, i, visits, cycle))
            return true;
    return false;
}
