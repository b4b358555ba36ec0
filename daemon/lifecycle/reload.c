#include "lifecycle/reload.h"

#include <errno.h>

#include "lifecycle/check.h"
#include "lifecycle/errand.h"
#include "lifecycle/roster.h"
#include "lifecycle/stop.h"
#include "lifecycle/systemd.h"

static int commit(struct roster_plan *plan, struct buffer *problems)
{
    if (!stop_hold()) {
        roster_abandon(plan);
        buffer_printf(problems, "lulld is stopping\n");
        return -ESHUTDOWN;
    }
    roster_commit(plan);
    roster_open(plan);
    stop_release();

    for (size_t i = 0; i < plan->config->service_count; i++)
        if (!plan->is_new[i] && plan->services[i]->kind->reloaded)
            plan->services[i]->kind->reloaded(plan->services[i]);
    log_event(LOG_LEVEL_INFO, "reloaded services=%zu added=%zu removed=%zu",
              plan->config->service_count, plan->added, plan->removed);
    return 0;
}

static int reload(struct buffer *problems)
{
    struct config *config;
    int result = check_load_config(roster_config(), problems, &config);
    if (result < 0)
        return result;

    struct roster_plan plan;
    struct list stock = LIST_INIT(stock);
    struct drained drained = {0};
    drained_note(&drained);
    result = roster_prepare(&plan, config, &drained, &stock, problems);
    listeners_free(&stock);
    if (result == 0)
        result = commit(&plan, problems);
    buffer_free(&drained.records);
    if (result < 0)
        log_errors(problems);
    return result;
}

int reload_run(struct buffer *problems)
{
    int result = errand_begin("a reload", CLOCK_NEVER);
    if (result < 0) {
        log_warning("no reload: lulld is stopping");
        buffer_printf(problems, "lulld is stopping\n");
        return result;
    }
    systemd_reloading();
    result = reload(problems);
    if (result < 0)
        log_event(LOG_LEVEL_ERROR, "reload failed; the old config stays in force");
    if (!stop_facts().cause)
        systemd_ready();
    errand_end();
    return result;
}
