#include "io/outbound.h"

#include <errno.h>

#include "base/clock.h"
#include "base/socket.h"
#include "io/tcp.h"

void outbound_init(struct outbound *outbound, struct reactor *reactor, struct job *job)
{
    *outbound = (struct outbound){0};
    stream_init(&outbound->stream, reactor, job);
}

/* Closes the socket, and keeps the output for the next. */
static void close_socket(struct stream *stream)
{
    struct buffer output = stream->output;
    stream->output = (struct buffer){0};
    stream_close(stream, false);
    stream->output = output;
}

static void prepare_tcp(int fd, const union endpoint *address, uint64_t keepalive_ms, bool eager)
{
    socket_prepare(fd, keepalive_ms);
    if (endpoint_is_loopback(address))
        socket_skip_pacing(fd);
    if (eager)
        socket_delay_first_ack(fd);
}

/*
 * These two return 0 once connected, -EINPROGRESS to wait for the socket, -EAGAIN to try again
 * soon, -ENODATA past the last address, or the reason why this address has failed.
 */
static int begin(struct outbound *outbound, struct lookup *addresses, uint64_t keepalive_ms)
{
    union socket_address address;
    int size = lookup_get_address(addresses, outbound->address_index, &address);
    if (size <= 0)
        return size == 0 ? -ENODATA : -EAGAIN;

    int fd = socket(address.any.sa_family, SOCK_STREAM | SOCK_NONBLOCK | SOCK_CLOEXEC, 0);
    if (fd < 0) /* A shortage here is not the peer's fault. */
        return errno == EAFNOSUPPORT ? -errno : -EAGAIN;
    if (address.any.sa_family == AF_UNIX)
        socket_keep_urgent_data(fd);
    else
        prepare_tcp(fd, &address.endpoint, keepalive_ms, outbound->eager);
    int result = connect(fd, &address.any, (socklen_t)size) == 0 ? -EINPROGRESS : -errno;
    return stream_open_connecting(&outbound->stream, &tcp_transport, fd) < 0 ? -EAGAIN : result;
}

static int follow(struct stream *stream)
{
    if (!stream_is_writable(stream))
        return -EINPROGRESS;
    int error = stream->transport.ops->take_error(&stream->transport);
    if (error != ECONNRESET && error != EPIPE)
        return -error;
    stream_fail(stream, error); /* It did connect, and may have sent something before it broke. */
    return 0;
}

/* Returns as those do, but -EINPROGRESS for any wait, and -ETIMEDOUT once it has been too long. */
static int try_address(struct outbound *outbound, struct lookup *addresses,
                       struct outbound_options options, struct timer *timer)
{
    struct stream *stream = &outbound->stream;
    int result =
        stream_is_open(stream) ? follow(stream) : begin(outbound, addresses, options.keepalive_ms);
    if (result != -EINPROGRESS && result != -EAGAIN)
        return result;

    uint64_t now_ms = stream->reactor->now_ms;
    uint64_t due_ms = outbound->since_ms + options.connect_timeout_ms;
    if (stream->reactor->polled_ms >= due_ms)
        return -ETIMEDOUT;
    if (result == -EAGAIN) {
        close_socket(stream);
        due_ms = MIN(due_ms, now_ms + 1 + (now_ms - outbound->since_ms) / 4); /* Backs off. */
    }
    timer_fire_by(stream->reactor, timer, due_ms);
    return -EINPROGRESS;
}

int outbound_connect(struct outbound *outbound, struct lookup *addresses,
                     struct outbound_options options, struct timer *timer)
{
    uint64_t now_ms = outbound->stream.reactor->now_ms;
    if (!outbound->since_ms) {
        outbound->since_ms = now_ms;
        outbound->address_index = 0;
        outbound->last_error = ENXIO; /* In case there is no address to try. */
    }

    int result;
    while ((result = try_address(outbound, addresses, options, timer)) < 0) {
        if (result == -EINPROGRESS)
            return result;
        if (result == -ENODATA) {
            outbound->since_ms = 0;
            return -outbound->last_error;
        }
        close_socket(&outbound->stream);
        outbound->last_error = -result;
        outbound->address_index++;
        outbound->since_ms = now_ms;
    }
    outbound->stream.last_io_ms = now_ms;
    return 0;
}
