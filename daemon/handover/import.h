/*
 * The two ways for a connection to reach a worker: newly accepted, or adopted from another process.
 * Any thread. Workers take turns.
 */
#pragma once

#include "handover/batch.h"

/* Made before the accept, so that a lack of memory leaves the client in the backlog. */
struct arrival {
    struct task task;
    struct service_worker *service_worker;
    int fd;
    union endpoint peer;
};

/*
 * Sends on a connection that `service` has counted, and frees the arrival. Returns -ESHUTDOWN, with
 * the connection reset, if the workers have ended.
 */
int intake_send(struct service *service, struct arrival *arrival);

/*
 * Checks a batch of channels and adds them to `adoptees`, with their descriptors. Touches no
 * socket. Returns 0, -EBADMSG or -ENOMEM.
 */
int import_unpack(struct batch *batch, struct list *imported);

/*
 * Optional: has the workers restore their state, and waits for that. It touches no socket either,
 * so a module that crashes or hangs in it costs nothing.
 */
void import_restore(struct list *imported);

/* Sends each to its service, or cuts it if there is none. Returns how many were sent. */
size_t import_adopt(struct list *imported);

/* How many adopted channels have been cut because they could not be restored or placed. */
size_t import_count_cut(void);

/* Closes these copies of their sockets, and drops what was restored. */
void import_abandon(struct list *imported);
