#include "base/socket.h"

#include <errno.h>
#include <linux/sockios.h>
#include <netinet/in.h>
#include <netinet/tcp.h>
#include <sys/ioctl.h>
#include <unistd.h>

#include "base/clock.h"
#include "base/unix_diag.h"

enum { KEEPALIVE_PROBES = 3 };

static void set_option(int fd, int level, int name, int value)
{
    setsockopt(fd, level, name, &value, sizeof value);
}

/* 0 if the socket has no such option. */
static int get_option(int fd, int level, int name)
{
    int value = 0;
    getsockopt(fd, level, name, &value, &(socklen_t){sizeof value});
    return value;
}

static void set_reset_on_close(int fd, bool reset)
{
    setsockopt(fd, SOL_SOCKET, SO_LINGER, &(struct linger){.l_onoff = reset},
               sizeof(struct linger));
}

void socket_keep_urgent_data(int fd)
{
    set_option(fd, SOL_SOCKET, SO_OOBINLINE, 1);
}

void socket_prepare_new(int fd)
{
    set_reset_on_close(fd, true);
    socket_keep_urgent_data(fd);
    set_option(fd, IPPROTO_TCP, TCP_NODELAY, 1);
}

void socket_set_keepalive(int fd, uint64_t keepalive_ms)
{
    if (keepalive_ms > 0) {
        int idle_s = (int)((keepalive_ms + 999) / 1000);
        set_option(fd, IPPROTO_TCP, TCP_KEEPIDLE, idle_s);
        set_option(fd, IPPROTO_TCP, TCP_KEEPINTVL, MAX(idle_s / KEEPALIVE_PROBES, 1));
        set_option(fd, IPPROTO_TCP, TCP_KEEPCNT, KEEPALIVE_PROBES);
    }
    set_option(fd, SOL_SOCKET, SO_KEEPALIVE, keepalive_ms > 0);
}

void socket_prepare(int fd, uint64_t keepalive_ms)
{
    socket_prepare_new(fd);
    socket_set_keepalive(fd, keepalive_ms);
}

void socket_skip_pacing(int fd)
{
    static const char reno[] = "reno"; /* The one algorithm that every kernel lets anyone use. */
    setsockopt(fd, IPPROTO_TCP, TCP_CONGESTION, reno, sizeof reno - 1);
}

void socket_delay_first_ack(int fd)
{
    set_option(fd, IPPROTO_TCP, TCP_QUICKACK, 0);
}

void socket_close_orderly(int fd)
{
    set_reset_on_close(fd, false);
    close(fd);
}

int socket_take_error(int fd)
{
    int error = 0;
    if (getsockopt(fd, SOL_SOCKET, SO_ERROR, &error, &(socklen_t){sizeof error}) < 0)
        return errno;
    return error;
}

static size_t queue_size(int fd, unsigned long queue)
{
    int size = 0;
    return ioctl(fd, queue, &size) < 0 ? 0 : (size_t)size;
}

size_t socket_unread_bytes(int fd)
{
    return queue_size(fd, SIOCINQ);
}

/* It has its listener's name, and one that lulld has connected has none. */
static bool is_accepted_unix(int fd)
{
    struct sockaddr name = {0};
    socklen_t size = sizeof name;
    return getsockname(fd, &name, &size) == 0 && name.sa_family == AF_UNIX &&
           size > sizeof name.sa_family;
}

size_t socket_unacknowledged_bytes(int fd)
{
    size_t size = queue_size(fd, SIOCOUTQ);
    return size > 0 && is_accepted_unix(fd) ? 0 : size;
}

/* Needs both: data may be resent to a peer that has gone, and an ACK may only answer a probe. */
uint64_t socket_delivered_ms(int fd)
{
    struct tcp_info info = {0};
    if (getsockopt(fd, IPPROTO_TCP, TCP_INFO, &info, &(socklen_t){sizeof info}) < 0)
        return 0;
    return clock_span_ms(MAX(info.tcpi_last_data_sent, info.tcpi_last_ack_recv), clock_now_ms());
}

size_t socket_waiting_clients(int fd)
{
    struct tcp_info info = {0};
    if (getsockopt(fd, IPPROTO_TCP, TCP_INFO, &info, &(socklen_t){sizeof info}) == 0)
        return info.tcpi_unacked; /* For a listener the kernel puts the queue's length here. */
    struct unix_diag diag = {0};
    if (socket_wait(fd, POLLIN, -1, 0) == -ETIMEDOUT)
        return 0;
    return unix_diag_ask(fd, &diag) == 0 ? diag.waiting_clients : 1;
}

bool socket_is_listener(int fd)
{
    return get_option(fd, SOL_SOCKET, SO_ACCEPTCONN);
}

bool socket_is_unix_stream(int fd)
{
    return get_option(fd, SOL_SOCKET, SO_DOMAIN) == AF_UNIX &&
           get_option(fd, SOL_SOCKET, SO_TYPE) == SOCK_STREAM;
}

bool socket_is_ipv6_only(int fd)
{
    return get_option(fd, IPPROTO_IPV6, IPV6_V6ONLY);
}

uint64_t socket_cookie(int fd)
{
    uint64_t cookie = 0;
    getsockopt(fd, SOL_SOCKET, SO_COOKIE, &cookie, &(socklen_t){sizeof cookie});
    return cookie;
}

struct ucred socket_peer_credentials(int fd)
{
    struct ucred peer = {.uid = (uid_t)-1};
    getsockopt(fd, SOL_SOCKET, SO_PEERCRED, &peer, &(socklen_t){sizeof peer});
    return peer;
}

int socket_wait(int fd, short events, int cancel_fd, uint64_t deadline_ms)
{
    struct pollfd polled[] = {{.fd = fd, .events = events}, {.fd = cancel_fd, .events = POLLIN}};
    int count;
    while ((count = poll(polled, 2, clock_poll_timeout(deadline_ms))) < 0 && errno == EINTR)
        continue;
    if (count <= 0)
        return count < 0 ? -errno : -ETIMEDOUT;
    return polled[0].revents ? 0 : -ECANCELED;
}
