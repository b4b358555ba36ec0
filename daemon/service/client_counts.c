#include "service/client_counts.h"

#include <errno.h>
#include <search.h>
#include <stdlib.h>
#include <string.h>
#include <sys/param.h>

enum { PREFIX_BYTES = 8 };

struct client {
    unsigned char key[1 + PREFIX_BYTES]; /* The family, and the start of the address. */
    size_t channels;
};

static struct client client_of(const union endpoint *peer)
{
    struct client client = {.key = {(unsigned char)peer->any.sa_family}};
    struct bytes address = endpoint_address(peer);
    memcpy(client.key + 1, address.data, MIN(address.size, PREFIX_BYTES));
    return client;
}

static int compare(const void *a, const void *b)
{
    const struct client *left = a, *right = b;
    return memcmp(left->key, right->key, sizeof left->key);
}

static struct client *find(struct client_counts *counts, const struct client *wanted)
{
    struct client **node = tfind(wanted, &counts->tree, compare);
    return node ? *node : NULL;
}

static struct client *insert(struct client_counts *counts, const struct client *model)
{
    struct client *client = malloc(sizeof *client);
    if (!client)
        return NULL;
    *client = *model;
    if (tsearch(client, &counts->tree, compare))
        return client;
    free(client);
    return NULL;
}

int client_counts_add(struct client_counts *counts, const union endpoint *peer, size_t most)
{
    struct client wanted = client_of(peer);
    int result = 0;
    pthread_mutex_lock(&counts->lock);
    struct client *client = find(counts, &wanted);
    if (client && client->channels >= most)
        result = -EUSERS;
    else if (client || (client = insert(counts, &wanted)))
        client->channels++;
    else
        result = -ENOMEM;
    pthread_mutex_unlock(&counts->lock);
    return result;
}

void client_counts_remove(struct client_counts *counts, const union endpoint *peer)
{
    struct client wanted = client_of(peer);
    pthread_mutex_lock(&counts->lock);
    struct client *client = find(counts, &wanted);
    if (client && --client->channels == 0) {
        tdelete(client, &counts->tree, compare);
        free(client);
    }
    pthread_mutex_unlock(&counts->lock);
}
