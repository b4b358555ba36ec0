#include "proxy/cycle.h"

#include "config/reader.h"
#include "proxy/settings.h"

enum visit { VISIT_NOT_YET, VISIT_ON_PATH, VISIT_DONE };

/* A depth-first search, at most SERVICES_MAX deep. Returns true once it has complained. */
static bool search(struct reader *reader, const struct config *config, size_t from,
                   enum visit visits[SERVICES_MAX])
{
    struct targets upstreams = proxy_upstreams(config->services[from]);
    visits[from] = VISIT_ON_PATH;
    for (size_t i = 0; i < upstreams.count; i++) {
        for (size_t to = 0; to < config->service_count; to++) {
            const struct service_config *next = config->services[to];
            if (visits[to] == VISIT_DONE || !target_reaches(&upstreams.items[i], &next->listen))
                continue;
            reader->path = reader->service_paths[from];
            if (visits[to] == VISIT_ON_PATH)
                reader_complain(
                    reader, proxy_settings_of(config->services[from])->upstreams_line,
                    i < proxy_settings_of(config->services[from])->first_backup ? "upstreams"
                                                                                : "backups",
                    "\"%s\": it is the address of the service \"%s\", so clients would be "
                    "relayed in a circle",
                    upstreams.items[i].text, next->name);
            if (visits[to] == VISIT_ON_PATH || search(reader, config, to, visits))
                return true;
        }
    }
    visits[from] = VISIT_DONE;
    return false;
}

void cycle_complain(struct reader *reader, const struct config *config)
{
    enum visit visits[SERVICES_MAX] = {VISIT_NOT_YET};
    for (size_t i = 0; i < config->service_count; i++)
        if (visits[i] == VISIT_NOT_YET && search(reader, config, i, visits))
            return;
}
