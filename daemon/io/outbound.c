#include "io/outbound.h"

#include <errno.h>

#include "base/clock.h"
#include "base/socket.h"

/* Closes the socket, and keeps the output for the next. */
static void hang_up(struct stream *stream)
{
    struct buffer output = stream->output;
    stream->output = (struct buffer){0};
    stream_close(stream, false);
    stream->output = output;
}

static void prepare_tcp(int fd, const struct dialer *dialer, const union endpoint *address,
                        const struct service_config *config)
{
    socket_prepare(fd, (uint64_t)config->keepalive_ms);
    if (endpoint_is_loopback(address))
        socket_skip_pacing(fd);
    if (dialer->eager)
        socket_delay_first_ack(fd);
}

/*
 * These two return 0 once connected, -EINPROGRESS to wait for the socket, -EAGAIN to try again
 * soon, -ENODATA past the last address, or the reason why this address has failed.
 */

static int begin(struct dialer *dialer, struct stream *stream, const struct service_config *config)
{
    union upstream_address address;
    int size = upstream_get_address(dialer->upstream, dialer->address_index, &address);
    if (size <= 0)
        return size == 0 ? -ENODATA : -EAGAIN;

    int fd = socket(address.any.sa_family, SOCK_STREAM | SOCK_NONBLOCK | SOCK_CLOEXEC, 0);
    if (fd < 0) /* A shortage here is not the upstream's fault. */
        return errno == EAFNOSUPPORT ? -errno : -EAGAIN;
    if (address.any.sa_family == AF_UNIX)
        socket_keep_urgent_data(fd);
    else
        prepare_tcp(fd, dialer, &address.endpoint, config);
    int result = connect(fd, &address.any, (socklen_t)size) == 0 ? -EINPROGRESS : -errno;
    return stream_open(stream, fd) < 0 ? -EAGAIN : result;
}

static int follow(struct stream *stream)
{
    if (!(stream->watch.events & (EPOLLOUT | EPOLLERR)))
        return -EINPROGRESS;
    int error = stream->watch.events & EPOLLERR ? socket_take_error(stream->watch.fd) : 0;
    if (error != ECONNRESET && error != EPIPE)
        return -error;
    stream_fail(stream, error); /* It did connect, and may have spoken before it broke. */
    return 0;
}

/* Returns as those do, but -EINPROGRESS for any wait, and -ETIMEDOUT once it has been too long. */
static int try_address(struct dialer *dialer, struct stream *stream, struct timer *timer,
                       const struct service_config *config)
{
    int result = stream_is_open(stream) ? follow(stream) : begin(dialer, stream, config);
    if (result != -EINPROGRESS && result != -EAGAIN)
        return result;

    uint64_t now_ms = stream->reactor->now_ms;
    uint64_t due_ms = dialer->since_ms + (uint64_t)config->connect_timeout_ms;
    if (stream->reactor->polled_ms >= due_ms)
        return -ETIMEDOUT;
    if (result == -EAGAIN) {
        hang_up(stream);
        due_ms = MIN(due_ms, now_ms + 1 + (now_ms - dialer->since_ms) / 4); /* Ever more slowly. */
    }
    timer_fire_by(stream->reactor, timer, due_ms);
    return -EINPROGRESS;
}

enum dial_result dialer_advance(struct dialer *dialer, struct stream *stream, struct timer *timer,
                                const struct service_config *config)
{
    uint64_t now_ms = stream->reactor->now_ms;
    if (!dialer->since_ms)
        dialer->since_ms = now_ms;

    int result;
    while ((result = try_address(dialer, stream, timer, config)) < 0) {
        if (result == -EINPROGRESS)
            return DIAL_PENDING;
        if (result == -ENODATA) {
            upstream_report(dialer->upstream, dialer->last_error ? dialer->last_error : ENXIO);
            return DIAL_FAILED;
        }
        hang_up(stream);
        dialer->last_error = -result;
        dialer->address_index++;
        dialer->since_ms = now_ms;
    }
    stream->last_io_ms = now_ms;
    upstream_report(dialer->upstream, 0);
    return DIAL_CONNECTED;
}
