#include "lifecycle/registry.h"

#include <errno.h>
#include <string.h>

#include "base/clock.h"
#include "base/log.h"
#include "base/quantity.h"
#include "boss/boss.h"
#include "boss/plan.h"
#include "channel/budget.h"
#include "lifecycle/admin_op.h"
#include "lifecycle/exit_hook.h"
#include "lifecycle/stop.h"
#include "process/systemd.h"
#include "proxy/settings.h"
#include "proxy/upstream.h"
#include "service/saved.h"
#include "service/service_start.h"

static struct config *in_force;

const struct config *registry_config(void)
{
    return in_force;
}

static struct drain_params drain_from_now(void)
{
    return drain_params_make(&in_force->shutdown, clock_now_ms());
}

/* `was_accepting` says that the service has been serving the listeners that are its own already. */
static void assign(struct list *listeners, struct service *service, bool was_accepting)
{
    LIST_EACH (at, listeners) {
        listener_of(at)->is_unchanged = was_accepting && listener_of(at)->service == service;
        listener_of(at)->service = service;
    }
}

static void apply_mode(const struct listener *listener)
{
    const struct service_config *config = service_config(listener->service);
    int result = socket_file_set_mode(&listener->file, (mode_t)config->socket_mode);
    if (result < 0)
        log_error("%s: cannot set the mode of %s: %s", config->name, listener->file.path,
                  strerror(-result));
    service_config_release(config);
}

static void open_listeners(struct list *listeners)
{
    LIST_EACH (at, listeners) {
        struct listener *listener = listener_of(at);
        char address[LISTENER_TEXT_SIZE];
        if (listener->has_lost_file)
            continue;
        if (!listener->activated && listener_is_unix(listener))
            apply_mode(listener);
        if (listener->is_unchanged)
            continue;
        if (!listener->activated)
            systemd_store_listener(listener);
        log_event(LOG_LEVEL_INFO, "listening service=%s address=%s handler=%s",
                  listener->service->name, listener_format(listener, address),
                  listener->service->origin->handler->name);
    }
    boss_add(listeners);
}

/* ---- Preparing ---- */

static bool is_leaving(const struct registry_plan *plan, const struct service *service)
{
    for (size_t i = 0; i < plan->config->service_count; i++)
        if (plan->services[i] == service)
            return false;
    return service->stage == SERVICE_LISTED;
}

/* A unix socket is looked at in every reload, since its file may have gone or need another mode. */
static bool needs_listeners(struct service *running, const struct service_config *next)
{
    const struct service_config *now = service_config(running);
    bool needs = !config_listens_alike(now, next);
    service_config_release(now);
    for (size_t i = 0; i < next->listen.count; i++)
        needs |= next->listen.items[i].kind == TARGET_UNIX;
    return needs;
}

static int inherit_from_running(struct registry_plan *plan, struct list *inherited,
                                struct buffer *problems)
{
    int result = boss_copy_dual_stack(inherited);
    for (size_t i = 0; i < plan->config->service_count; i++)
        if (result == 0 && !plan->is_new[i] && plan->gets_listeners[i])
            result = boss_copy(plan->services[i], inherited);
    SERVICES_EACH (service)
        if (result == 0 && is_leaving(plan, service))
            result = boss_copy(service, inherited);
    if (result < 0)
        buffer_printf(problems, "cannot copy a listener: %s\n", strerror(-result));
    return result;
}

static int prepare_service(struct registry_plan *plan, size_t index, struct buffer *problems)
{
    const struct service_config *config = plan->config->services[index];
    struct service **service = &plan->services[index];
    int result = 0;
    admin_op_note_step("starting the service", config->name);
    if (plan->is_new[index])
        result = service_start(config, service);
    else if ((*service)->ops->prepare)
        result = (*service)->ops->prepare(*service, config);
    if (result < 0)
        buffer_printf(problems, "%s: cannot start: %s\n", config->name, strerror(-result));
    return result;
}

/* A service that replaced it would start empty, beside a copy that its old clients still change. */
static int check_state_is_kept(const struct config *config, struct buffer *problems)
{
    int result = 0;
    for (size_t i = 0; i < config->service_count; i++) {
        const struct service_config *next = config->services[i];
        const struct service *running = services_find(next->name);
        const char *key = running && service_keeps_state(running)
                              ? config_replacing_key(running->origin, next)
                              : NULL;
        if (key) {
            buffer_printf(problems,
                          "%s: a reload that changes %s would lose the service's state: use "
                          "`lullctl upgrade`\n",
                          next->name, key);
            result = -EBUSY;
        }
    }
    return result;
}

void registry_warn_of_lost_state(const struct service *service, struct buffer *warnings)
{
    log_event(LOG_LEVEL_WARNING, "%s: its state is not kept", service->name);
    if (warnings)
        buffer_printf(warnings, "%s: its state is not kept\n", service->name);
}

int registry_prepare(struct registry_plan *plan, struct config *config, const struct buffer *saved,
                     struct list *inherited, struct buffer *problems)
{
    *plan = (struct registry_plan){
        .config = config, .saved = saved, .listeners = LIST_INIT(plan->listeners)};
    struct list listeners[SERVICES_MAX];
    size_t count = config->service_count;
    for (size_t i = 0; i < count; i++) {
        struct service *running = services_find(config->services[i]->name);
        plan->is_new[i] = !running || config_replacing_key(running->origin, config->services[i]);
        plan->services[i] = plan->is_new[i] ? NULL : running;
        plan->gets_listeners[i] = plan->is_new[i] || needs_listeners(running, config->services[i]);
        plan->added += plan->is_new[i];
        list_init(&listeners[i]);
    }

    int result = check_state_is_kept(config, problems);
    /* Addresses come first, so that a second lulld fails before any module has started. */
    if (result == 0)
        result = inherit_from_running(plan, inherited, problems);
    for (size_t i = 0; i < count && result == 0; i++) {
        bool is_drained = saved_service_is_drained(saved, config->services[i]->name);
        admin_op_note_step("binding", config->services[i]->listen.items[0].text);
        if (plan->gets_listeners[i])
            result = plan_listeners(config, config->services[i],
                                    is_drained ? LISTEN_ONLY_IF_ACTIVATED : LISTEN_FULLY, inherited,
                                    &listeners[i], problems);
        if (result == 0)
            result = plan_check_kept(config, listeners, i, problems);
    }
    for (size_t i = 0; i < count; i++) {
        if (result == 0)
            result = prepare_service(plan, i, problems);
        assign(&listeners[i], plan->services[i], !plan->is_new[i]);
        list_move_all(&plan->listeners, &listeners[i]);
    }
    if (plan->added > 0)
        exit_hook_move_to_front();
    if (result < 0)
        registry_abandon(plan);
    return result;
}

void registry_abandon(struct registry_plan *plan)
{
    listeners_free(&plan->listeners);
    for (size_t i = 0; i < plan->config->service_count; i++)
        if (plan->is_new[i] && plan->services[i])
            service_remove(plan->services[i], (struct drain_params){0});
    config_free(plan->config);
}

/* ---- Committing ---- */

void registry_commit(struct registry_plan *plan)
{
    config_free(in_force);
    in_force = plan->config;
    log_set_format((enum log_format)in_force->log_format);
    stop_configure(&in_force->shutdown);
    budget_set_limit((uint64_t)in_force->max_buffered_bytes);
    for (size_t i = 0; i < in_force->service_count; i++) {
        service_commit(plan->services[i], in_force->services[i]);
        if (plan->is_new[i])
            saved_service_restore(plan->saved, plan->services[i], drain_from_now());
    }
}

static void stop_accepting(struct service *service, bool for_good, struct drain_params drain)
{
    boss_stop_service(service, for_good, drain.start_ms + drain.timeout_ms);
}

void registry_open(struct registry_plan *plan, struct buffer *warnings)
{
    struct drain_params drain = drain_from_now();
    open_listeners(&plan->listeners);
    for (size_t i = 0; i < plan->config->service_count; i++)
        if (!plan->is_new[i] && plan->gets_listeners[i])
            boss_stop_earlier(plan->services[i], drain.start_ms + drain.timeout_ms);
    SERVICES_EACH (service) {
        if (is_leaving(plan, service)) {
            if (service_keeps_state(service))
                registry_warn_of_lost_state(service, warnings);
            stop_accepting(service, true, drain_from_now());
            service_remove(service, drain_from_now());
            plan->removed++;
        }
    }
}

/* ---- Draining and resuming ---- */

static int resume(struct service *service, struct buffer *problems)
{
    struct list inherited = LIST_INIT(inherited), listeners = LIST_INIT(listeners);
    const struct service_config *config = service_config(service);
    int result = boss_copy(service, &inherited);
    if (result < 0)
        buffer_printf(problems, "cannot copy a listener: %s\n", strerror(-result));
    else
        result = plan_listeners(in_force, config, LISTEN_FULLY, &inherited, &listeners, problems);
    service_config_release(config);

    if (result == 0 && !stop_hold()) {
        buffer_printf(problems, "lulld is stopping\n");
        result = -ESHUTDOWN;
    } else if (result == 0) {
        service_set_drain(service, (struct drain_params){0});
        assign(&listeners, service, false);
        open_listeners(&listeners);
        stop_release();
        log_event(LOG_LEVEL_INFO, "resumed service=%s", service->name);
    }
    listeners_free(&listeners);
    listeners_free(&inherited);
    return result;
}

static int set_upstream_drain(struct service *service, const char *upstream,
                              struct drain_params drain, struct buffer *problems)
{
    int result = upstreams_set_drain(service, upstream, drain);
    if (result < 0)
        buffer_printf(problems, "%s has no upstream %s\n", service->name, upstream);
    else
        log_event(LOG_LEVEL_INFO, "%s service=%s upstream=%s",
                  drain.start_ms ? "draining" : "resumed", service->name, upstream);
    return result;
}

static void warn_of_last_upstream(struct service *service, struct buffer *problems)
{
    char timeout[QUANTITY_TEXT_SIZE];
    const struct service_config *config = service_config(service);
    const struct proxy_settings *settings = proxy_settings_of(config);
    if (settings->hold_timeout_ms == 0)
        buffer_printf(problems,
                      "%s has no other upstream ready: new clients are reset until one is; "
                      "set hold_timeout to make them wait\n",
                      service->name);
    else
        buffer_printf(problems,
                      "%s has no other upstream ready: clients wait while this one drains, and "
                      "then for up to "
                      "%s (hold_timeout) for one to be ready; after that they get %s\n",
                      service->name, quantity_format_duration(settings->hold_timeout_ms, timeout),
                      settings->protocol == PROTOCOL_HTTP ? "a 503" : "a reset");
    service_config_release(config);
}

static struct service *find_service(const char *name, struct buffer *problems)
{
    struct service *service = services_find(name);
    if (!service)
        buffer_printf(problems, "there is no service %s\n", name);
    return service;
}

int registry_drain(const char *name, const char *upstream, int64_t timeout_ms,
                   struct buffer *problems)
{
    struct service *service = find_service(name, problems);
    if (!service)
        return -ENOENT;
    struct drain_params drain = drain_from_now();
    if (timeout_ms >= 0)
        drain.timeout_ms = (uint64_t)timeout_ms;

    if (upstream) {
        int result = set_upstream_drain(service, upstream, drain, problems);
        if (result == 0 && upstreams_are_all_out(service))
            warn_of_last_upstream(service, problems);
        return result;
    }
    if (!service_is_drained(service)) {
        stop_accepting(service, false, drain);
        service_set_drain(service, drain);
    }
    return 0;
}

/* A service that a reload has removed or renamed may hold clients for it, and has no other way. */
static void resume_in_removed_services(const char *upstream)
{
    SERVICES_EACH (service) {
        if (service->stage == SERVICE_REMOVED && service_enter(service)) {
            upstreams_set_drain(service, upstream, (struct drain_params){0});
            service_leave(service);
        }
    }
}

int registry_resume(const char *name, const char *upstream, struct buffer *problems)
{
    struct service *service = find_service(name, problems);
    if (!service)
        return -ENOENT;
    if (!upstream)
        return service_is_drained(service) ? resume(service, problems) : 0;
    int result = set_upstream_drain(service, upstream, (struct drain_params){0}, problems);
    if (result == 0)
        resume_in_removed_services(upstream);
    return result;
}
