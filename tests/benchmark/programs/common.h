/*
 * What the floor and the load generator share. Both have one thread and speak only to 127.0.0.1.
 * A measurement that met an error is worthless, so every function here exits rather than fails.
 */
#ifndef BENCH_COMMON_H
#define BENCH_COMMON_H

#include <stddef.h>
#include <stdint.h>

/* Prints the cause and exits with status 1. */
_Noreturn void common_fail(const char *cause);

/* The same, followed by the text of errno. */
_Noreturn void common_fail_errno(const char *call);

/* Returns zeroed memory. */
void *common_allocate(size_t count, size_t size_bytes);

/* Parses a decimal number from 1 to `max`. */
uint64_t common_parse_number(const char *text, uint64_t max);

/* Both return a non-blocking socket with TCP_NODELAY, which accepted sockets inherit. */
int common_listen(uint16_t port);
int common_connect(uint16_t port);

/* Calls epoll_ctl(), with `key` as the event's data.u32. */
void common_watch(int epoll_fd, int operation, int fd, uint32_t events, uint32_t key);

#endif
