#include "proxy/balance.h"

#include <string.h>

static uint64_t mix(uint64_t hash, struct bytes bytes)
{
    for (size_t i = 0; i < bytes.size; i++) {
        hash = (hash ^ (unsigned char)bytes.data[i]) * 0x9e3779b97f4a7c15;
        hash ^= hash >> 32;
    }
    return hash;
}

/*
 * The lowest wins. Hashing each upstream's address with the client's keeps most clients in place
 * when the list changes, and all of them across a hand-over.
 */
static uint64_t rank(enum balance balance, const struct candidate *candidate,
                     const union endpoint *client)
{
    uint64_t cost = 0;
    if (balance == BALANCE_LEAST_CONNECTIONS)
        cost = candidate->channels;
    if (balance == BALANCE_SOURCE_HASH)
        cost = mix(mix(0, endpoint_address(client)),
                   (struct bytes){candidate->address, strlen(candidate->address)}) >>
               2;
    return (uint64_t)candidate->avoided << 63 | (uint64_t)candidate->backup << 62 | cost;
}

int balance_choose(enum balance balance, const struct candidate *candidates, size_t count,
                   size_t turn, const union endpoint *client)
{
    int best = -1;
    uint64_t best_rank = 0;
    for (size_t step = 0; step < count; step++) {
        size_t index = (turn + step) % count;
        uint64_t own_rank = rank(balance, &candidates[index], client);
        if (!candidates[index].excluded && (best < 0 || own_rank < best_rank)) {
            best = (int)index;
            best_rank = own_rank;
        }
    }
    return best;
}
