#include "lifecycle/reload.h"

#include <errno.h>

#include "io/descriptors.h"
#include "lifecycle/admin_op.h"
#include "lifecycle/check.h"
#include "lifecycle/registry.h"
#include "lifecycle/stop.h"
#include "module/on_reload.h"
#include "process/systemd.h"
#include "service/saved.h"
#include "service/stats.h"

/* The calls come one after the other. Those behind a stuck one still get a moment each. */
enum { ON_RELOAD_ALL_MS = 2000, ON_RELOAD_EACH_MS = 100 };

static int commit(struct registry_plan *plan, struct buffer *problems)
{
    if (!stop_hold()) {
        registry_abandon(plan);
        buffer_printf(problems, "lulld is stopping\n");
        return -ESHUTDOWN;
    }
    registry_commit(plan);
    registry_open(plan, problems);
    stop_release();
    return 0;
}

/* The new config is in force whatever this returns. */
static int tell_kept_services(const struct registry_plan *plan, struct buffer *problems)
{
    int result = 0;
    /* So that whatever a client sends after "reloaded" meets the new settings. */
    workers_catch_up(clock_now_ms() + WORKERS_CATCH_UP_MS);
    admin_op_note_step("calling", "on_reload");
    uint64_t all_by_ms = clock_now_ms() + ON_RELOAD_ALL_MS;
    for (size_t i = 0; i < plan->config->service_count; i++) {
        uint64_t own_ms = clock_now_ms() + ON_RELOAD_EACH_MS;
        if (!plan->is_new[i] &&
            on_reload_call(plan->services[i], MAX(all_by_ms, own_ms), problems) < 0)
            result = -EAGAIN;
    }
    log_event(LOG_LEVEL_INFO, "reloaded services=%zu added=%zu removed=%zu",
              plan->config->service_count, plan->added, plan->removed);
    return result;
}

/* A reload that used up the reserve would leave no way to reach the daemon and undo it. */
static int check_reserve(struct registry_plan *plan, struct buffer *problems)
{
    bool grows = plan->added > 0;
    LIST_EACH (at, &plan->listeners)
        grows |= listener_of(at)->is_fresh;
    int result = grows ? descriptors_try(DESCRIPTORS_RESERVED / 2) : 0;
    if (result < 0) {
        registry_abandon(plan);
        buffer_printf(
            problems,
            "too few descriptors are left for the new services; raise the limit on open files\n");
    }
    return result;
}

static int apply(struct registry_plan *plan, struct buffer *problems)
{
    struct config *config;
    int result = check_load_config(registry_config(), problems, &config);
    if (result < 0)
        return result;

    struct list inherited = LIST_INIT(inherited);
    struct buffer saved = {0};
    saved_services_put(&saved);
    if (saved.failed) { /* Or a service that is replaced would forget that it was drained. */
        buffer_printf(problems, "out of memory\n");
        config_free(config);
        result = -ENOMEM;
    } else {
        result = registry_prepare(plan, config, &saved, &inherited, problems);
    }
    listeners_free(&inherited);
    if (result == 0)
        result = check_reserve(plan, problems);
    if (result == 0)
        result = commit(plan, problems);
    buffer_free(&saved);
    if (result < 0)
        log_errors(problems);
    return result;
}

int reload_run(struct buffer *problems)
{
    int result = admin_op_begin("a reload", CLOCK_NEVER);
    if (result < 0) {
        log_warning("no reload: lulld is stopping");
        buffer_printf(problems, "lulld is stopping\n");
        return result;
    }
    systemd_reloading();
    struct registry_plan plan;
    if ((result = apply(&plan, problems)) == 0) {
        result = tell_kept_services(&plan, problems);
    } else {
        stats_reloads_failed++;
        log_event(LOG_LEVEL_ERROR, "reload failed; the old config stays in force");
    }
    if (!stop_get().cause)
        systemd_ready();
    admin_op_end();
    return result;
}
