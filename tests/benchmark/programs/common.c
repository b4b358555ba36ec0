#include "common.h"

#include <errno.h>
#include <netinet/in.h>
#include <netinet/tcp.h>
#include <stdio.h>
#include <stdlib.h>
#include <sys/epoll.h>
#include <sys/socket.h>

_Noreturn void common_fail(const char *cause)
{
    (void)fprintf(stderr, "%s\n", cause);
    _Exit(EXIT_FAILURE);
}

_Noreturn void common_fail_errno(const char *call)
{
    perror(call);
    _Exit(EXIT_FAILURE);
}

void *common_allocate(size_t count, size_t size_bytes)
{
    void *memory = calloc(count, size_bytes);
    if (memory == NULL) {
        common_fail_errno("calloc");
    }
    return memory;
}

uint64_t common_parse_number(const char *text, uint64_t max)
{
    char *end = NULL;
    uint64_t number = strtoull(text, &end, 10);
    if (*end != '\0' || number < 1 || number > max) {
        (void)fprintf(stderr, "%s: expected a number from 1 to %ju\n", text, (uintmax_t)max);
        _Exit(EXIT_FAILURE);
    }
    return number;
}

static struct sockaddr_in loopback(uint16_t port)
{
    return (struct sockaddr_in){
        .sin_family = AF_INET,
        .sin_port = htons(port),
        .sin_addr.s_addr = htonl(INADDR_LOOPBACK),
    };
}

static void enable(int fd, int level, int option)
{
    const int on = 1;
    if (setsockopt(fd, level, option, &on, sizeof on) < 0) {
        common_fail_errno("setsockopt");
    }
}

static int open_socket(void)
{
    int fd = socket(AF_INET, SOCK_STREAM | SOCK_NONBLOCK, 0);
    if (fd < 0) {
        common_fail_errno("socket");
    }
    enable(fd, IPPROTO_TCP, TCP_NODELAY);
    return fd;
}

int common_listen(uint16_t port)
{
    struct sockaddr_in address = loopback(port);
    int fd = open_socket();
    enable(fd, SOL_SOCKET, SO_REUSEADDR);
    if (bind(fd, (struct sockaddr *)&address, sizeof address) < 0 || listen(fd, SOMAXCONN) < 0) {
        common_fail_errno("listen");
    }
    return fd;
}

int common_connect(uint16_t port)
{
    struct sockaddr_in address = loopback(port);
    int fd = open_socket();
    if (connect(fd, (struct sockaddr *)&address, sizeof address) < 0 && errno != EINPROGRESS) {
        common_fail_errno("connect");
    }
    return fd;
}

void common_watch(int epoll_fd, int operation, int fd, uint32_t events, uint32_t key)
{
    struct epoll_event event = {.events = events, .data.u32 = key};
    if (epoll_ctl(epoll_fd, operation, fd, &event) < 0) {
        common_fail_errno("epoll_ctl");
    }
}
