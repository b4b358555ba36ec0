/*
 * One connection of the load generator, with one exchange at a time. Every byte received is
 * compared with the byte expected; a difference, an early end or an error ends the program.
 */
#ifndef BENCH_CLIENT_H
#define BENCH_CLIENT_H

#include <stdbool.h>
#include <stddef.h>
#include <stdint.h>

struct span {
    const char *bytes;
    size_t size_bytes;
};

struct client {
    int fd; /* non-blocking, and watched edge-triggered in both directions */
    struct span unsent;
    struct span expected;
    uint64_t due_ns; /* when a paced request should have left */
};

/* Sends as much of `request` as the socket takes. Both spans must outlive the exchange. */
void client_begin(struct client *client, struct span request, struct span reply);

/* Acts on epoll's events. Returns true if they completed the exchange. */
bool client_advance(struct client *client, uint32_t events);

bool client_is_busy(const struct client *client);

#endif
