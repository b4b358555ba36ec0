/* The workers' half of taking channels from another process. Any thread but a worker. */
#pragma once

#include "handover/batch.h"

/*
 * Checks a batch of channels and adds them to `imported`, with their descriptors. Touches no
 * socket. Returns 0, -EBADMSG or -ENOMEM. For a channel with an unknown must-understand field it
 * returns -ENOTSUP if the sender can still keep it (`may_refuse`), and otherwise cuts that channel
 * alone.
 */
int import_unpack(struct batch *batch, bool may_refuse, struct list *imported);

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
