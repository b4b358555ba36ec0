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

void outbound_close_socket(struct stream *stream)
{
    struct buffer output = stream->output;
    stream->output = (struct buffer){0};
    stream_close(stream, false);
    stream->output = output;
}

static void prepare_tcp(int fd, const union endpoint *address, uint64_t keepalive_ms, bool eager)
{
    socket_prepare_new(fd);
    if (keepalive_ms > 0)
        socket_set_keepalive(fd, keepalive_ms);
    if (endpoint_is_loopback(address))
        socket_skip_pacing(fd);
    if (eager)
        socket_delay_first_ack(fd);
}

/*
 * These two return 0 once connected, -EINPROGRESS to wait for the socket, -EAGAIN to try again
 * soon, or the reason for the failure.
 */
static int begin(struct stream *stream, const union socket_address *address,
                 struct outbound_options options)
{
    int fd = socket(address->any.sa_family, SOCK_STREAM | SOCK_NONBLOCK | SOCK_CLOEXEC, 0);
    if (fd < 0) /* A shortage here is not the peer's fault. */
        return errno == EAFNOSUPPORT ? -errno : -EAGAIN;

    bool is_unix = address->any.sa_family == AF_UNIX;
    if (is_unix)
        socket_keep_urgent_data(fd);
    else
        prepare_tcp(fd, &address->endpoint, options.keepalive_ms, options.eager);
    socklen_t size = is_unix ? sizeof address->path : endpoint_size(&address->endpoint);
    int result = connect(fd, &address->any, size) == 0 ? -EINPROGRESS : -errno;
    return stream_open_connecting(stream, &tcp_transport, fd) < 0 ? -EAGAIN : result;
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

int outbound_connect_stream(struct stream *stream, uint64_t since_ms,
                            const union socket_address *address, struct outbound_options options,
                            struct timer *timer)
{
    uint64_t now_ms = stream->reactor->now_ms;
    int result = stream_is_open(stream) ? follow(stream) : begin(stream, address, options);
    if (result == 0)
        stream->last_io_ms = now_ms;
    if (result != -EINPROGRESS && result != -EAGAIN)
        return result;

    uint64_t due_ms = since_ms + options.connect_timeout_ms;
    if (stream->reactor->polled_ms >= due_ms)
        return -ETIMEDOUT;
    if (result == -EAGAIN) {
        outbound_close_socket(stream);
        due_ms = MIN(due_ms, clock_backoff_ms(since_ms, now_ms));
    }
    timer_fire_by(stream->reactor, timer, due_ms);
    return -EINPROGRESS;
}

int outbound_connect(struct outbound *outbound, const union socket_address *address,
                     struct outbound_options options, struct timer *timer)
{
    if (!outbound->since_ms)
        outbound->since_ms = outbound->stream.reactor->now_ms;
    return outbound_connect_stream(&outbound->stream, outbound->since_ms, address, options, timer);
}

void outbound_set_keepalive(struct outbound *outbound, uint64_t keepalive_ms)
{
    if (stream_is_open(&outbound->stream))
        socket_set_keepalive(outbound->stream.transport.watch.fd, keepalive_ms);
}
