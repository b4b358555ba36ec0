/*
 * A tracker follows the bytes of one proxied connection, to tell the drain whether a request is
 * waiting for its reply. It does no I/O and changes no byte. Its state is flat: `state_size` bytes,
 * all zeroes at first, with no pointers and nothing to free.
 */
#pragma once

#include "base/record.h"

enum direction { TO_UPSTREAM, TO_CLIENT, DIRECTIONS };

enum exchange {
    EXCHANGE_NONE,     /* The client has yet to send a request. */
    EXCHANGE_PENDING,  /* A request waits for its reply. */
    EXCHANGE_ANSWERED, /* Every request so far has had one. */
};

struct tracker {
    size_t state_size;

    /* Takes bytes up to the next boundary between messages. Returns how many; at least one. */
    size_t (*feed)(void *state, enum direction direction, struct bytes bytes);

    /* How many bytes may pass unseen, as splice() needs; and that some of those have passed. */
    size_t (*skippable_bytes)(const void *state, enum direction direction);
    void (*skip)(void *state, enum direction direction, size_t size);

    enum exchange (*exchange)(const void *state);

    /* Appends what to tell the client before a drain closes it. NULL if the protocol has no way. */
    void (*goodbye)(void *state, struct buffer *out);

    /* For a hand-over, as fields (base/field.h). restore() sets `failed` if they are malformed. */
    void (*save)(const void *state, struct buffer *fields);
    void (*restore)(void *state, struct record *fields);
};
