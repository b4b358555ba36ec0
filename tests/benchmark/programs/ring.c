/*
 * The floor with io_uring: all the reads of one turn are one system call, and all the writes
 * another. It keeps no state, so it shows the most that such batching could gain for lulld.
 *
 *     ring echo PORT
 *     ring relay PORT UPSTREAM_PORT
 *
 * It is for small messages only, and fails if a socket does not take one whole.
 */
#include "common.h"

#include <errno.h>
#include <liburing.h>
#include <stdbool.h>
#include <string.h>
#include <sys/epoll.h>
#include <unistd.h>

enum { MESSAGE_BYTES = 2048, MAX_DESCRIPTORS = 65536, MAX_EVENTS = 256 };

static struct io_uring ring;
static struct epoll_event events[MAX_EVENTS];
static char messages[MAX_EVENTS][MESSAGE_BYTES];
static int results[MAX_EVENTS];
static int peers[MAX_DESCRIPTORS];

static void accept_all(int epoll_fd, int listener, uint16_t upstream_port)
{
    for (int fd; (fd = accept4(listener, NULL, NULL, SOCK_NONBLOCK)) >= 0;) {
        int peer = upstream_port != 0 ? common_connect(upstream_port) : fd;
        if (fd >= MAX_DESCRIPTORS || peer >= MAX_DESCRIPTORS)
            common_fail("too many connections");
        peers[fd] = peer;
        peers[peer] = fd;
        common_watch(epoll_fd, EPOLL_CTL_ADD, fd, EPOLLIN, (uint32_t)fd);
        if (peer != fd)
            common_watch(epoll_fd, EPOLL_CTL_ADD, peer, EPOLLIN, (uint32_t)peer);
    }
}

static void close_pair(int fd)
{
    int peer = peers[fd];
    if (peer == 0)
        return;
    peers[fd] = peers[peer] = 0;
    close(fd);
    if (peer != fd)
        close(peer);
}

/* Runs what has been prepared, and leaves the outcome of each in `results`. */
static void run_batch(void)
{
    unsigned count = io_uring_sq_ready(&ring), head;
    if (count > 0 && io_uring_submit_and_wait(&ring, count) != (int)count)
        common_fail("io_uring did not take a batch");
    struct io_uring_cqe *done;
    io_uring_for_each_cqe(&ring, head, done) results[done->user_data] = done->res;
    io_uring_cq_advance(&ring, count);
}

static struct io_uring_sqe *prepare(int index)
{
    struct io_uring_sqe *entry = io_uring_get_sqe(&ring);
    entry->user_data = (unsigned)index;
    return entry;
}

static void relay_all(int count)
{
    for (int i = 0; i < count; i++)
        io_uring_prep_recv(prepare(i), (int)events[i].data.u32, messages[i], MESSAGE_BYTES,
                           MSG_DONTWAIT);
    run_batch();

    int sizes[MAX_EVENTS];
    memcpy(sizes, results, (size_t)count * sizeof *sizes);
    for (int i = 0; i < count; i++)
        if (sizes[i] > 0)
            io_uring_prep_send(prepare(i), peers[events[i].data.u32], messages[i], (size_t)sizes[i],
                               MSG_DONTWAIT | MSG_NOSIGNAL);
    run_batch();

    for (int i = 0; i < count; i++) {
        if (sizes[i] > 0 && results[i] >= 0 && results[i] < sizes[i])
            common_fail("a short write");
        if (sizes[i] != -EAGAIN && results[i] <= 0)
            close_pair((int)events[i].data.u32);
    }
}

int main(int argc, char **argv)
{
    bool echoing = argc == 3 && strcmp(argv[1], "echo") == 0;
    if (!echoing && !(argc == 4 && strcmp(argv[1], "relay") == 0))
        common_fail("usage: ring echo PORT | ring relay PORT UPSTREAM_PORT");
    uint16_t upstream_port = echoing ? 0 : (uint16_t)common_parse_number(argv[3], UINT16_MAX);
    errno = -io_uring_queue_init(MAX_EVENTS, &ring,
                                 IORING_SETUP_SINGLE_ISSUER | IORING_SETUP_DEFER_TASKRUN);
    if (errno)
        common_fail_errno("io_uring_setup");

    int listener = common_listen((uint16_t)common_parse_number(argv[2], UINT16_MAX));
    int epoll_fd = epoll_create1(0);
    common_watch(epoll_fd, EPOLL_CTL_ADD, listener, EPOLLIN, (uint32_t)listener);
    for (;;) {
        int count = epoll_wait(epoll_fd, events, MAX_EVENTS, -1);
        for (int i = 0; i < count; i++) {
            if ((int)events[i].data.u32 == listener) {
                accept_all(epoll_fd, listener, upstream_port);
                events[i] = events[--count];
            }
        }
        if (count > 0)
            relay_all(count);
    }
}
