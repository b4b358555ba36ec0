#include "boss/listener.h"

#include <errno.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/stat.h>
#include <unistd.h>

#include "base/socket.h"

void listener_free(struct listener *listener)
{
    list_remove(&listener->link);
    close(listener->watch.fd);
    free(listener);
}

void listeners_free(struct list *listeners)
{
    LIST_EACH (at, listeners)
        listener_free(listener_of(at));
}

static bool contains(struct list *listeners, uint64_t id)
{
    LIST_EACH (at, listeners)
        if (listener_of(at)->id == id)
            return true;
    return false;
}

int listeners_add(struct list *inherited, int fd, const char *name)
{
    struct stat status;
    union endpoint address;
    struct listener *listener = NULL;
    int result = 0;
    if (endpoint_of_socket(fd, &address) < 0 || fstat(fd, &status) < 0)
        result = -ENOTSOCK;
    else if (!socket_is_listener(fd))
        result = -ENOTCONN;
    else if (!contains(inherited, status.st_ino) && !(listener = malloc(sizeof *listener)))
        result = -ENOMEM;
    if (!listener) {
        close(fd);
        return result;
    }
    *listener = (struct listener){
        .watch.fd = fd, .id = status.st_ino, .address = address, .activated = name != NULL};
    snprintf(listener->name, sizeof listener->name, "%s", name ? name : "");
    list_append(inherited, &listener->link);
    return 0;
}

/* ---- Binding ---- */

static void set_flag(int fd, int level, int name, int value)
{
    setsockopt(fd, level, name, &value, sizeof value);
}

/*
 * A service may move from 127.0.0.1 to 0.0.0.0, or back, while its old listener still holds the
 * port. The two share it for the moment of binding, and no longer, so a second lulld still fails.
 */
static void share_port(int fd, const union endpoint *address, struct list *inherited, bool shared)
{
    LIST_EACH (at, inherited) {
        struct listener *old = listener_of(at);
        if (!old->activated && endpoint_port(&old->address) == endpoint_port(address)) {
            set_flag(old->watch.fd, SOL_SOCKET, SO_REUSEPORT, shared);
            set_flag(fd, SOL_SOCKET, SO_REUSEPORT, shared);
        }
    }
}

static int bind_new(const struct service_config *config, const union endpoint *address,
                    struct list *inherited, struct list *listeners)
{
    int fd = socket(address->any.sa_family, SOCK_STREAM | SOCK_NONBLOCK | SOCK_CLOEXEC, 0);
    if (fd < 0)
        return -errno;
    set_flag(fd, SOL_SOCKET, SO_REUSEADDR, true);
    if (address->any.sa_family == AF_INET6)
        set_flag(fd, IPPROTO_IPV6, IPV6_V6ONLY, true);
    socket_prepare(fd, (uint64_t)config->keepalive_ms);

    share_port(fd, address, inherited, true);
    bool bound = bind(fd, &address->any, endpoint_size(address)) == 0 &&
                 listen(fd, (int)config->backlog) == 0;
    int result = bound ? 0 : -errno;
    share_port(fd, address, inherited, false);
    if (bound)
        return listeners_add(listeners, fd, NULL);
    close(fd);
    return result;
}

/* ---- Matching ---- */

static void take(struct listener *listener, struct list *listeners)
{
    list_remove(&listener->link);
    list_append(listeners, &listener->link);
}

static bool take_by_name(const char *name, struct list *inherited, struct list *listeners)
{
    LIST_EACH (at, inherited)
        if (strcmp(listener_of(at)->name, name) == 0)
            take(listener_of(at), listeners);
    return !list_is_empty(listeners);
}

static bool names_a_service(const char *name, const struct config *config)
{
    for (size_t i = 0; i < config->service_count; i++)
        if (strcmp(config->services[i]->name, name) == 0)
            return true;
    return false;
}

static bool listens_on(const struct listener *listener, const union endpoint *address)
{
    /* A unit's "ListenStream=PORT" makes one socket, on [::], for both families. */
    return endpoint_equals(&listener->address, address) ||
           (listener->activated && listener->address.any.sa_family == AF_INET6 &&
            endpoint_is_wildcard(&listener->address) && endpoint_is_wildcard(address) &&
            endpoint_port(&listener->address) == endpoint_port(address));
}

static bool take_by_address(const struct config *config, const union endpoint *address,
                            bool own_too, struct list *inherited, struct list *listeners)
{
    bool found = false;
    LIST_EACH (at, inherited) {
        struct listener *listener = listener_of(at);
        if (listens_on(listener, address) &&
            (listener->activated ? !names_a_service(listener->name, config) : own_too)) {
            take(listener, listeners);
            found = true;
        }
    }
    return found;
}

int listeners_plan(const struct config *all, const struct service_config *config,
                   enum listening listening, struct list *inherited, struct list *listeners,
                   struct buffer *problems)
{
    if (take_by_name(config->name, inherited, listeners))
        return 0;

    union endpoint addresses[TARGET_ENDPOINTS_MAX];
    const char *cause = NULL;
    size_t count = target_resolve(&config->listen, addresses, &cause);
    int result = count > 0 ? 0 : -EADDRNOTAVAIL, absent = 0;
    for (size_t i = 0; i < count && result == 0; i++) {
        if (!take_by_address(all, &addresses[i], listening != LISTEN_ONLY_IF_ACTIVATED, inherited,
                             listeners) &&
            listening == LISTEN_FULLY)
            result = bind_new(config, &addresses[i], inherited, listeners);
        /* "localhost" stands for ::1 even where IPv6 is turned off. */
        if (addresses[i].any.sa_family == AF_INET6 &&
            (result == -EAFNOSUPPORT || result == -EADDRNOTAVAIL)) {
            absent = result;
            result = 0;
        }
    }
    if (result == 0 && list_is_empty(listeners))
        result = absent;
    if (result < 0)
        buffer_printf(problems, "%s: cannot listen on %s: %s\n", config->name, config->listen.text,
                      count > 0 ? strerror(-result) : cause);
    return result;
}
