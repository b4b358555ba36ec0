/* As the old process gives up on its successor, it lets one more message in, and says so first. */
#include <poll.h>
#include <stdio.h>
#include <sys/socket.h>
#include <sys/syscall.h>
#include <unistd.h>

static int wait_then_shut(int fd, int how)
{
    int type = 0;
    getsockopt(fd, SOL_SOCKET, SO_TYPE, &type, &(socklen_t){sizeof type});
    if (type == SOCK_SEQPACKET && how == SHUT_RD) {
        fputs("giving up\n", stderr);
        poll(&(struct pollfd){.fd = fd, .events = POLLIN}, 1, -1);
    }
    return (int)syscall(SYS_shutdown, fd, how);
}

__typeof__(shutdown) shutdown __attribute__((alias("wait_then_shut")));
