/*
 * How many channels each client has open. A client is an IPv4 address or an IPv6 /64. Any thread.
 *
 * It has an entry only for a client with a channel, so it never outgrows the channels. It is a
 * balanced tree, so no choice of addresses makes it slow.
 */
#pragma once

#include <pthread.h>

#include "base/address.h"

struct client_counts {
    pthread_mutex_t lock;
    void *tree; /* See tsearch(3). */
};

/* Counts a channel, unless its client has `most` already. Returns 0, -EUSERS or -ENOMEM. */
int client_counts_add(struct client_counts *counts, const union endpoint *peer, size_t most);

/* Only for a channel that was counted. */
void client_counts_remove(struct client_counts *counts, const union endpoint *peer);
