#include "boss/listener.h"

#include <errno.h>
#include <fcntl.h>
#include <stdio.h>
#include <stdlib.h>
#include <sys/stat.h>
#include <unistd.h>

#include "base/socket.h"

void listener_free(struct listener *listener)
{
    if (listener->is_fresh && listener_is_unix(listener))
        socket_file_remove(&listener->file);
    list_remove(&listener->link);
    close(listener->watch.fd);
    free(listener);
}

void listeners_free(struct list *listeners)
{
    LIST_EACH (at, listeners)
        listener_free(listener_of(at));
}

const char *listener_format(const struct listener *listener, char text[LISTENER_TEXT_SIZE])
{
    if (!listener_is_unix(listener))
        return endpoint_format(&listener->address, text);
    snprintf(text, LISTENER_TEXT_SIZE, "unix:%s", listener->file.path);
    return text;
}

struct listener *listeners_find(struct list *listeners, uint64_t id)
{
    LIST_EACH (at, listeners)
        if (listener_of(at)->id == id)
            return listener_of(at);
    return NULL;
}

/* Takes the descriptor even on failure. */
static int append(struct list *listeners, const struct listener *model)
{
    struct listener *listener = malloc(sizeof *listener);
    if (!listener) {
        close(model->watch.fd);
        return -ENOMEM;
    }
    *listener = *model;
    list_append(listeners, &listener->link);
    return 0;
}

static int identify(struct listener *listener)
{
    struct stat status;
    int fd = listener->watch.fd;
    if (socket_is_unix_stream(fd))
        listener->address = endpoint_make_unix();
    else if (endpoint_of_socket(fd, &listener->address) < 0)
        return -ENOTSOCK;
    if (fstat(fd, &status) < 0)
        return -ENOTSOCK;
    listener->id = status.st_ino;
    return socket_is_listener(fd) ? 0 : -ENOTCONN;
}

int listeners_add(struct list *inherited, int fd, const char *name)
{
    struct listener listener = {.watch.fd = fd, .activated = name != NULL};
    int result = identify(&listener);
    if (result < 0 || listeners_find(inherited, listener.id)) {
        close(fd);
        return result;
    }
    snprintf(listener.name, sizeof listener.name, "%s", name ? name : "");
    if (listener_is_unix(&listener))
        socket_file_find(fd, &listener.file);
    listener.is_dual_stack = listener.activated && listener.address.any.sa_family == AF_INET6 &&
                             endpoint_is_wildcard(&listener.address) && !socket_is_ipv6_only(fd);
    return append(inherited, &listener);
}

int listeners_add_copy(struct list *listeners, const struct listener *original)
{
    if (listeners_find(listeners, original->id))
        return 0;
    struct listener copy = {.watch.fd = fcntl(original->watch.fd, F_DUPFD_CLOEXEC, 0),
                            .id = original->id,
                            .address = original->address,
                            .file = original->file,
                            .activated = original->activated,
                            .is_dual_stack = original->is_dual_stack,
                            .service = original->service};
    if (copy.watch.fd < 0)
        return -errno;
    snprintf(copy.name, sizeof copy.name, "%s", original->name);
    return append(listeners, &copy);
}

/* ---- Binding ---- */

/* `result` says whether the socket could be bound. Takes the descriptor even on failure. */
static int add_fresh(struct list *listeners, struct listener *listener, int result)
{
    if (result == 0)
        result = identify(listener);
    if (result == 0)
        result = append(listeners, listener);
    else
        close(listener->watch.fd);
    if (result < 0 && listener->file.inode)
        socket_file_remove(&listener->file);
    return result;
}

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

int listeners_bind_tcp(struct list *listeners, const struct service_config *config,
                       const union endpoint *address, struct list *inherited)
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
    return add_fresh(listeners, &(struct listener){.watch.fd = fd, .is_fresh = true}, result);
}

int listeners_bind_unix(struct list *listeners, const struct service_config *config,
                        const struct sockaddr_un *address)
{
    int fd = socket(AF_UNIX, SOCK_STREAM | SOCK_NONBLOCK | SOCK_CLOEXEC, 0);
    if (fd < 0)
        return -errno;
    struct listener listener = {.watch.fd = fd, .is_fresh = true};
    int result = socket_file_bind(fd, address, (mode_t)config->socket_mode, &listener.file);
    if (result == 0 && listen(fd, (int)config->backlog) < 0)
        result = -errno;
    return add_fresh(listeners, &listener, result);
}
