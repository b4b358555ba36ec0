#include "io/tcp.h"

#include <errno.h>
#include <fcntl.h>
#include <unistd.h>

#include "base/socket.h"

static int tcp_open(struct transport *transport, struct reactor *reactor)
{
    return watch_start(reactor, &transport->watch);
}

static void tcp_close(struct transport *transport, struct reactor *reactor, bool orderly)
{
    watch_stop(reactor, &transport->watch);
    if (orderly)
        socket_close_orderly(transport->watch.fd);
    else
        close(transport->watch.fd); /* Resets TCP, since socket_prepare() set SO_LINGER to 0. */
}

/*
 * A short read normally proves that the socket is empty, which saves a read for every message. Not
 * so when the end of the stream is waiting, or urgent data, at which a read stops.
 */
static bool may_hide_input(const struct watch *watch)
{
    return watch->events & (WATCH_PEER_CLOSED | WATCH_ERROR | WATCH_URGENT);
}

static ssize_t tcp_read(struct transport *transport, void *data, size_t size, bool peek)
{
    struct watch *watch = &transport->watch;
    ssize_t received = recv(watch->fd, data, size, peek ? MSG_PEEK : 0);
    if (received < 0)
        received = -errno;
    if (received == -EAGAIN)
        watch_clear(watch, WATCH_READABLE | WATCH_URGENT);
    else if (received > 0 && (size_t)received < size && !may_hide_input(watch))
        watch_clear(watch, WATCH_READABLE);
    return received;
}

/* Takes what a call returned that tried to send `size` bytes, and returns as write() does. */
static ssize_t note_sent(struct watch *watch, ssize_t sent, size_t size)
{
    if (sent < 0)
        sent = -errno;
    if (sent == -EAGAIN || (sent >= 0 && (size_t)sent < size))
        watch_clear(watch, WATCH_WRITABLE);
    return sent;
}

static ssize_t tcp_write(struct transport *transport, const void *data, size_t size)
{
    return note_sent(&transport->watch, send(transport->watch.fd, data, size, MSG_NOSIGNAL), size);
}

static int tcp_shutdown(struct transport *transport)
{
    if (shutdown(transport->watch.fd, SHUT_WR) == 0)
        return 0;
    /* errno says only ENOTCONN. The socket's own error tells whether the reset followed a FIN. */
    int error = errno, cause = socket_take_error(transport->watch.fd);
    return cause ? -cause : -error;
}

static int tcp_take_error(struct transport *transport)
{
    if (!(transport->watch.events & WATCH_ERROR))
        return 0;
    watch_clear(&transport->watch, WATCH_ERROR);
    return socket_take_error(transport->watch.fd);
}

/* splice() cannot tell urgent data from the end of the stream, so both are left to recv(). */
static ssize_t tcp_splice_in(struct transport *transport, int pipe_fd, size_t size)
{
    struct watch *watch = &transport->watch;
    if (watch->events & (WATCH_URGENT | WATCH_ERROR))
        return 0;
    ssize_t taken = splice(watch->fd, NULL, pipe_fd, NULL, size, SPLICE_F_NONBLOCK);
    if (taken >= 0)
        return taken;
    if (errno == EINTR || (errno == EAGAIN && may_hide_input(watch)))
        return 0;
    taken = -errno;
    if (taken == -EAGAIN)
        watch_clear(watch, WATCH_READABLE);
    return taken;
}

/*
 * A splice() that fails after sending something takes the socket's error and does not report it, so
 * the input would seem to end cleanly. An empty send() shows whether the socket is still alive.
 */
static size_t tcp_splice_out(struct transport *transport, int pipe_fd, size_t size, int *error)
{
    struct watch *watch = &transport->watch;
    ssize_t sent =
        note_sent(watch, splice(pipe_fd, NULL, watch->fd, NULL, size, SPLICE_F_NONBLOCK), size);
    if (sent < 0 && sent != -EAGAIN)
        *error = (int)-sent;
    else if (sent != (ssize_t)size && send(watch->fd, "", 0, MSG_NOSIGNAL) < 0)
        *error = errno == EPIPE && !(watch->events & WATCH_PEER_CLOSED) ? ECONNRESET : errno;
    return sent > 0 ? (size_t)sent : 0;
}

static size_t tcp_unread_bytes(const struct transport *transport)
{
    return socket_unread_bytes(transport->watch.fd);
}

static size_t tcp_unacknowledged_bytes(const struct transport *transport)
{
    return socket_unacknowledged_bytes(transport->watch.fd);
}

static uint64_t tcp_delivered_ms(const struct transport *transport)
{
    return socket_delivered_ms(transport->watch.fd);
}

static int tcp_local_address(const struct transport *transport, union endpoint *address)
{
    return endpoint_of_socket(transport->watch.fd, address);
}

/* All of the state is in the kernel, and goes with the descriptor. */
static int tcp_save(const struct transport *transport, struct buffer *fields)
{
    (void)fields;
    return transport->watch.fd;
}

static int tcp_restore(struct transport *transport, struct record fields)
{
    (void)fields;
    socket_keep_urgent_data(transport->watch.fd); /* Senders of format 1 did not set this. */
    return 0;
}

const struct transport_ops tcp_transport = {
    .open = tcp_open,
    .close = tcp_close,
    .read = tcp_read,
    .write = tcp_write,
    .shutdown = tcp_shutdown,
    .take_error = tcp_take_error,
    .splice_in = tcp_splice_in,
    .splice_out = tcp_splice_out,
    .unread_bytes = tcp_unread_bytes,
    .unacknowledged_bytes = tcp_unacknowledged_bytes,
    .delivered_ms = tcp_delivered_ms,
    .local_address = tcp_local_address,
    .save = tcp_save,
    .restore = tcp_restore,
};
