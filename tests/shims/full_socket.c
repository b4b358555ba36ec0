/*
 * Leaves a process no room to send TLS records while the folder $FULL_SOCKET has a file named after
 * its pid. It says "no room" on standard error each time.
 */
#include <dlfcn.h>
#include <errno.h>
#include <limits.h>
#include <stdint.h>
#include <stdio.h>
#include <stdlib.h>
#include <sys/socket.h>
#include <unistd.h>

typedef ssize_t sender(int, const void *, size_t, int);

static ssize_t send_if_room(int fd, const void *data, size_t size, int flags)
{
    const uint8_t *header = data;
    char path[PATH_MAX];
    snprintf(path, sizeof path, "%s/%d", getenv("FULL_SOCKET"), getpid());
    if (size < 3 || header[1] != 3 || header[2] != 3 || access(path, F_OK) != 0)
        return ((sender *)dlsym(RTLD_NEXT, "send"))(fd, data, size, flags);
    fputs("no room\n", stderr);
    errno = EAGAIN;
    return -1;
}

sender send __attribute__((alias("send_if_room")));
