#include "handlers/dialer.h"

#include <errno.h>

#include "base/clock.h"
#include "base/socket.h"

enum { NO_MORE_ADDRESSES = -1 };

static void hang_up(struct stream *stream)
{
    struct buffer output = stream->output;
    stream->output = (struct buffer){0};
    stream_close(stream, false);
    stream->output = output;
}

/* These two return an errno: EINPROGRESS to wait for the socket, EAGAIN to try again soon. */

static int begin(struct dialer *dialer, struct stream *stream, const struct service_config *config)
{
    union upstream_address address;
    int size = upstream_get_address(dialer->upstream, dialer->address_index, &address);
    if (size <= 0)
        return size == 0 ? NO_MORE_ADDRESSES : EAGAIN;

    int fd = socket(address.any.sa_family, SOCK_STREAM | SOCK_NONBLOCK | SOCK_CLOEXEC, 0);
    if (fd < 0)
        return errno == EAFNOSUPPORT ? errno : EAGAIN; /* A shortage here is not the upstream's. */
    if (address.any.sa_family != AF_UNIX) {
        socket_prepare(fd, (uint64_t)config->keepalive_ms);
        if (endpoint_is_loopback(&address.endpoint))
            socket_skip_pacing(fd);
        if (dialer->eager)
            socket_delay_first_ack(fd);
    }
    int error = connect(fd, &address.any, (socklen_t)size) == 0 ? EINPROGRESS : errno;
    return stream_open(stream, fd) < 0 ? EAGAIN : error;
}

static int follow(struct stream *stream)
{
    if (!(stream->watch.events & (EPOLLOUT | EPOLLERR)))
        return EINPROGRESS;
    int error = stream->watch.events & EPOLLERR ? socket_take_error(stream->watch.fd) : 0;
    if (error != ECONNRESET && error != EPIPE)
        return error;
    stream_fail(stream, error); /* It did connect, and may have spoken before it broke. */
    return 0;
}

enum dial_result dialer_advance(struct dialer *dialer, struct stream *stream, struct timer *timer,
                                const struct service_config *config)
{
    uint64_t now_ms = stream->reactor->now_ms;
    for (;; dialer->address_index++, dialer->since_ms = now_ms) {
        if (!dialer->since_ms)
            dialer->since_ms = now_ms;
        int error = stream_is_open(stream) ? follow(stream) : begin(dialer, stream, config);
        if (error == 0) {
            stream->moved_ms = now_ms;
            upstream_report(dialer->upstream, 0);
            return DIAL_CONNECTED;
        }
        if (error == NO_MORE_ADDRESSES) {
            upstream_report(dialer->upstream, dialer->last_error ? dialer->last_error : ENXIO);
            return DIAL_FAILED;
        }

        uint64_t deadline_ms = dialer->since_ms + (uint64_t)config->connect_timeout_ms;
        bool pending = error == EINPROGRESS || error == EAGAIN;
        if (error != EINPROGRESS || now_ms >= deadline_ms)
            hang_up(stream);
        if (pending && now_ms < deadline_ms) {
            uint64_t retry_ms = now_ms + 1 + (now_ms - dialer->since_ms) / 4;
            timer_fire_by(stream->reactor, timer,
                          error == EAGAIN ? MIN(retry_ms, deadline_ms) : deadline_ms);
            return DIAL_PENDING;
        }
        dialer->last_error = pending ? ETIMEDOUT : error;
    }
}
