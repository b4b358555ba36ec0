/*
 * The socket has no room for close_notify until all that was sent before it has left. A real one
 * can be full at just that moment, but a test cannot bring that about. Logs "no room" when it is.
 */
#include <dlfcn.h>
#include <errno.h>
#include <netinet/in.h>
#include <netinet/tcp.h>
#include <poll.h>
#include <stdio.h>
#include <sys/socket.h>

enum { ALERT_BYTES_1_3 = 24, ALERT_BYTES_1_2 = 31 }; /* Under AES-GCM. */

typedef ssize_t sender(int, const void *, size_t, int);

/* If so, the kernel raises an event once they have left. */
static int has_unsent_bytes(int fd)
{
    int one = 1;
    struct pollfd room = {.fd = fd, .events = POLLOUT};
    return setsockopt(fd, IPPROTO_TCP, TCP_NOTSENT_LOWAT, &one, sizeof one) == 0 &&
           poll(&room, 1, 0) == 0;
}

static ssize_t send_if_room(int fd, const void *data, size_t size, int flags)
{
    if ((size == ALERT_BYTES_1_3 || size == ALERT_BYTES_1_2) && has_unsent_bytes(fd)) {
        fputs("no room\n", stderr);
        errno = EAGAIN;
        return -1;
    }
    return ((sender *)dlsym(RTLD_NEXT, "send"))(fd, data, size, flags);
}

sender send __attribute__((alias("send_if_room")));
