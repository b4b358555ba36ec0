/*
 * All that a hand-over carries besides channels, with each message's writer beside its reader. For
 * the thread that may change services. Readers return 0, -EBADMSG or -ENOMEM.
 */
#pragma once

#include "boss/listener.h"
#include "handover/batch.h"

/* Lends a listener to a batch that has room. The reader takes the batch's descriptors. */
void process_state_put_listener(struct batch *batch, const struct listener *listener);
int process_state_get_listeners(struct batch *batch, struct list *inherited);

/* This process's pid, and its services as service/saved.h has them. */
void process_state_put(struct buffer *out);
int process_state_get(const struct buffer *records, pid_t *pid, struct buffer *saved_services);

/*
 * What the new process will take. The reader closes the copies in `listeners` that are not kept,
 * marks the services whose channels can move, and tells export.h which tags the new process knows.
 */
void process_state_put_offer(struct buffer *out, struct list *listeners,
                             const struct config *config);
int process_state_get_offer(const struct buffer *records, struct list *listeners);

/* What has been counted since stats_confirm_gains(). The reader is for any thread. */
void process_state_put_counts(struct buffer *out);
int process_state_get_counts(const struct buffer *records);
