/*
 * The floor: the least that an epoll server can do, one read and one write for each message.
 *
 *     floor echo PORT
 *     floor relay PORT UPSTREAM_PORT     copies through one shared buffer
 *     floor splice PORT UPSTREAM_PORT    splices through one shared pipe
 *
 * It is a yardstick, and the upstream behind the proxies. It has no timeouts and no half-close:
 * the end of either direction closes both.
 */
#include "common.h"

#include <errno.h>
#include <fcntl.h>
#include <signal.h>
#include <stdbool.h>
#include <stdlib.h>
#include <string.h>
#include <sys/epoll.h>
#include <sys/socket.h>
#include <unistd.h>

enum { CHUNK_BYTES = 256 * 1024, MAX_DESCRIPTORS = 65536, MAX_EVENTS = 256 };

/* One socket. Its input goes to `peer`, which for an echo is the socket itself. */
struct side {
    bool open;
    int peer;
    char *unsent; /* what this socket would not take; its peer is not read meanwhile */
    size_t unsent_start;
    size_t unsent_end;
};

static struct side sides[MAX_DESCRIPTORS];
static char chunk[CHUNK_BYTES];
static int shared_pipe[2]; /* empty between events */
static bool splicing;
static int epoll_fd;

static void open_side(int fd, int peer)
{
    if (fd >= MAX_DESCRIPTORS) {
        common_fail("too many connections");
    }
    sides[fd] = (struct side){.open = true, .peer = peer};
    common_watch(epoll_fd, EPOLL_CTL_ADD, fd, EPOLLIN, (uint32_t)fd);
}

static void close_side(int fd)
{
    if (sides[fd].open) {
        free(sides[fd].unsent);
        sides[fd] = (struct side){0};
        close(fd);
    }
}

static void close_pair(int fd)
{
    close_side(sides[fd].peer);
    close_side(fd);
}

static void watch_side(int fd)
{
    uint32_t events = (sides[fd].unsent != NULL ? EPOLLOUT : 0U) |
                      (sides[sides[fd].peer].unsent == NULL ? EPOLLIN : 0U);
    common_watch(epoll_fd, EPOLL_CTL_MOD, fd, events, (uint32_t)fd);
}

static void set_unsent(int fd, char *bytes, size_t size_bytes)
{
    free(sides[fd].unsent);
    sides[fd].unsent = bytes;
    sides[fd].unsent_start = 0;
    sides[fd].unsent_end = size_bytes;
    watch_side(fd);
    if (sides[fd].peer != fd) {
        watch_side(sides[fd].peer);
    }
}

/* Frees the shared buffer or pipe for the next event. */
static void keep_remainder(int fd, size_t sent_bytes, size_t left_bytes)
{
    char *bytes = common_allocate(left_bytes, 1);
    if (!splicing) {
        memcpy(bytes, chunk + sent_bytes, left_bytes);
    } else if (read(shared_pipe[0], bytes, left_bytes) != (ssize_t)left_bytes) {
        common_fail_errno("read from the pipe");
    }
    set_unsent(fd, bytes, left_bytes);
}

static ssize_t take(int fd)
{
    return splicing ? splice(fd, NULL, shared_pipe[1], NULL, CHUNK_BYTES, SPLICE_F_NONBLOCK)
                    : recv(fd, chunk, CHUNK_BYTES, 0);
}

static ssize_t give(int fd, size_t size_bytes)
{
    return splicing ? splice(shared_pipe[0], NULL, fd, NULL, size_bytes, SPLICE_F_NONBLOCK)
                    : send(fd, chunk, size_bytes, 0);
}

static void on_readable(int fd)
{
    ssize_t taken = take(fd);
    if (taken <= 0) {
        if (taken == 0 || errno != EAGAIN) {
            close_pair(fd);
        }
        return;
    }
    /* A failed write is kept like a short one, and on_writable() then meets the error. */
    ssize_t given = give(sides[fd].peer, (size_t)taken);
    size_t sent_bytes = given < 0 ? 0 : (size_t)given;
    if (sent_bytes < (size_t)taken) {
        keep_remainder(sides[fd].peer, sent_bytes, (size_t)taken - sent_bytes);
    }
}

static void on_writable(int fd)
{
    struct side *side = &sides[fd];
    ssize_t sent =
        send(fd, side->unsent + side->unsent_start, side->unsent_end - side->unsent_start, 0);
    if (sent < 0) {
        if (errno != EAGAIN) {
            close_pair(fd);
        }
        return;
    }
    side->unsent_start += (size_t)sent;
    if (side->unsent_start == side->unsent_end) {
        set_unsent(fd, NULL, 0);
    }
}

/* An event may outlive its socket within a batch, so the state decides as well as the flags. */
static void on_event(int fd, uint32_t events)
{
    if (sides[fd].unsent != NULL && (events & ~(uint32_t)EPOLLIN) != 0) {
        on_writable(fd);
    }
    if (sides[fd].open && sides[sides[fd].peer].unsent == NULL && events != EPOLLOUT) {
        on_readable(fd);
    }
}

static void on_connections(int listener, uint16_t upstream_port)
{
    int fd = -1;
    while ((fd = accept4(listener, NULL, NULL, SOCK_NONBLOCK)) >= 0) {
        int peer = upstream_port != 0 ? common_connect(upstream_port) : fd;
        open_side(fd, peer);
        if (peer != fd) {
            open_side(peer, fd);
        }
    }
    if (errno != EAGAIN && errno != ECONNABORTED) {
        common_fail_errno("accept");
    }
}

int main(int argc, char **argv)
{
    bool echoing = argc == 3 && strcmp(argv[1], "echo") == 0;
    bool relaying = argc == 4 && strcmp(argv[1], "relay") == 0;
    splicing = argc == 4 && strcmp(argv[1], "splice") == 0;
    if (!echoing && !relaying && !splicing) {
        common_fail("usage: floor echo PORT | floor relay|splice PORT UPSTREAM_PORT");
    }
    uint16_t upstream_port = echoing ? 0 : (uint16_t)common_parse_number(argv[3], UINT16_MAX);

    (void)signal(SIGPIPE, SIG_IGN);
    if (splicing &&
        (pipe(shared_pipe) < 0 || fcntl(shared_pipe[0], F_SETPIPE_SZ, CHUNK_BYTES) < 0)) {
        common_fail_errno("pipe");
    }
    int listener = common_listen((uint16_t)common_parse_number(argv[2], UINT16_MAX));
    epoll_fd = epoll_create1(0);
    common_watch(epoll_fd, EPOLL_CTL_ADD, listener, EPOLLIN, (uint32_t)listener);

    for (;;) {
        struct epoll_event events[MAX_EVENTS];
        int count = epoll_wait(epoll_fd, events, MAX_EVENTS, -1);
        for (int i = 0; i < count; i++) {
            int fd = (int)events[i].data.u32;
            if (fd == listener) {
                on_connections(listener, upstream_port);
            } else {
                on_event(fd, events[i].events);
            }
        }
    }
}
