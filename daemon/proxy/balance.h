/* Choosing an upstream for a client. A pure function. */
#pragma once

#include "base/address.h"

enum { UPSTREAMS_MAX = 64 };

enum balance { BALANCE_ROUND_ROBIN, BALANCE_LEAST_CONNECTIONS, BALANCE_SOURCE_HASH };

struct candidate {
    const char *address;
    size_t channels;
    bool avoided;  /* It failed lately, so it is chosen only if all the others did too. */
    bool backup;   /* It is chosen only if all the others are avoided or excluded. */
    bool excluded; /* It is drained, or this client has tried it. */
};

/* Returns the index of the best, or -1. Among equals, the first from `turn` on wins. */
int balance_choose(enum balance balance, const struct candidate *candidates, size_t count,
                   size_t turn, const union endpoint *client);
