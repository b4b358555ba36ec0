#include "boss/plan.h"

#include <errno.h>
#include <string.h>

struct plan {
    const struct config *all;
    const struct service_config *config;
    enum listening listening;
    struct list *inherited, *listeners;
};

static void take(struct plan *plan, struct listener *listener)
{
    list_remove(&listener->link);
    list_append(plan->listeners, &listener->link);
}

/* ---- Sockets that a unit gives to the service by name ---- */

static void take_by_name(struct plan *plan)
{
    LIST_EACH (at, plan->inherited)
        if (strcmp(listener_of(at)->name, plan->config->name) == 0)
            take(plan, listener_of(at));
}

static bool has_port_or_path(struct list *listeners, const struct target *target)
{
    LIST_EACH (at, listeners) {
        const struct listener *listener = listener_of(at);
        if (target->kind == TARGET_UNIX
                ? unix_paths_equal(listener->file.path, target->path.sun_path)
                : endpoint_port(&listener->address) == endpoint_port(&target->endpoint))
            return true;
    }
    return false;
}

/* They stand for the addresses that have their port or path; or if none has, for the first. */
static void find_replaced(const struct plan *plan, bool is_replaced[LISTEN_MAX])
{
    const struct targets *listen = &plan->config->listen;
    bool any = false;
    for (size_t i = 0; i < listen->count; i++) {
        is_replaced[i] = has_port_or_path(plan->listeners, &listen->items[i]);
        any |= is_replaced[i];
    }
    is_replaced[0] |= !any && !list_is_empty(plan->listeners);
}

/* ---- The others go by their address ---- */

static bool may_take(const struct plan *plan, const struct listener *listener)
{
    if (!listener->activated)
        return plan->listening != LISTEN_ONLY_IF_ACTIVATED;
    for (size_t i = 0; i < plan->all->service_count; i++)
        if (strcmp(plan->all->services[i]->name, listener->name) == 0)
            return false;
    return true;
}

/* It takes a copy, since another service may want the other family. */
static int take_family(struct plan *plan, struct listener *dual_stack, sa_family_t family)
{
    struct listener *own = listeners_find(plan->listeners, dual_stack->id);
    if (own) {
        own->family = AF_UNSPEC;
        return 0;
    }
    int result = listeners_add_copy(plan->listeners, dual_stack);
    if (result == 0) {
        listener_of(plan->listeners->previous)->family = family;
        dual_stack->is_claimed = true;
    }
    return result;
}

static int plan_endpoint(struct plan *plan, const union endpoint *address)
{
    bool found = false;
    LIST_EACH (at, plan->inherited) {
        struct listener *listener = listener_of(at);
        if (endpoint_port(&listener->address) != endpoint_port(address) ||
            !may_take(plan, listener))
            continue;
        if (listener->is_dual_stack && endpoint_is_wildcard(address))
            return take_family(plan, listener, address->any.sa_family);
        if (endpoint_equals(&listener->address, address)) {
            take(plan, listener);
            found = true;
        }
    }
    if (found || plan->listening != LISTEN_FULLY)
        return 0;
    return listeners_bind_tcp(plan->listeners, plan->config, address, plan->inherited);
}

static int plan_tcp(struct plan *plan, const struct target *target, const char **cause)
{
    union endpoint addresses[TARGET_ENDPOINTS_MAX];
    size_t count = target_resolve(target, addresses, cause), absent = 0;
    int result = -EADDRNOTAVAIL;
    for (size_t i = 0; i < count; i++) {
        result = plan_endpoint(plan, &addresses[i]);
        /* "localhost" and "*" stand for an IPv6 address even where IPv6 is turned off. */
        if (addresses[i].any.sa_family == AF_INET6 &&
            (result == -EAFNOSUPPORT || result == -EADDRNOTAVAIL))
            absent++;
        else if (result < 0)
            return result;
    }
    return absent < count ? 0 : result;
}

/* A socket cannot get its file back. So one that has lost it is emptied, beside a new one. */
static int plan_unix(struct plan *plan, const struct target *target, const char **cause)
{
    const char *path = target->path.sun_path;
    bool found = false;
    LIST_EACH (at, plan->inherited) {
        struct listener *listener = listener_of(at);
        if (!unix_paths_equal(listener->file.path, path) || !may_take(plan, listener))
            continue;
        listener->has_lost_file = !listener->activated && !socket_file_is_at(&listener->file, path);
        found |= !listener->has_lost_file;
        take(plan, listener);
    }
    if (found || plan->listening != LISTEN_FULLY)
        return 0;
    int result = listeners_bind_unix(plan->listeners, plan->config, &target->path);
    if (result == -EEXIST)
        *cause = "another kind of file is in its place";
    return result;
}

static bool has_fresh_overlap(struct list *listeners, const union endpoint *address)
{
    LIST_EACH (at, listeners) {
        const union endpoint *other = &listener_of(at)->address;
        if (listener_of(at)->is_fresh && other->any.sa_family == address->any.sa_family &&
            endpoint_port(other) == endpoint_port(address) &&
            (endpoint_is_wildcard(other) || endpoint_is_wildcard(address)))
            return true;
    }
    return false;
}

int plan_check_kept(const struct config *all, struct list listeners[], size_t index,
                    struct buffer *problems)
{
    LIST_EACH (at, &listeners[index]) {
        const struct listener *kept = listener_of(at);
        if (kept->is_fresh || listener_is_unix(kept))
            continue;
        for (size_t i = 0; i <= index; i++) {
            char text[LISTENER_TEXT_SIZE];
            if (has_fresh_overlap(&listeners[i], &kept->address)) {
                buffer_printf(problems, "%s: cannot listen on %s: %s\n", all->services[index]->name,
                              listener_format(kept, text), strerror(EADDRINUSE));
                return -EADDRINUSE;
            }
        }
    }
    return 0;
}

int plan_listeners(const struct config *all, const struct service_config *config,
                   enum listening listening, struct list *inherited, struct list *listeners,
                   struct buffer *problems)
{
    struct plan plan = {all, config, listening, inherited, listeners};
    bool is_replaced[LISTEN_MAX] = {false};
    take_by_name(&plan);
    find_replaced(&plan, is_replaced);

    for (size_t i = 0; i < config->listen.count; i++) {
        const struct target *target = &config->listen.items[i];
        if (is_replaced[i])
            continue;
        const char *cause = NULL;
        int result = target->kind == TARGET_UNIX ? plan_unix(&plan, target, &cause)
                                                 : plan_tcp(&plan, target, &cause);
        if (result < 0) {
            buffer_printf(problems, "%s: cannot listen on %s: %s\n", config->name, target->text,
                          cause ? cause : strerror(-result));
            return result;
        }
    }
    return 0;
}
