/*
 * All that a hand-over carries besides channels: each record's writer beside its reader. For the
 * thread that may change services. Readers return 0, -EBADMSG or -ENOMEM.
 */
#pragma once

#include "boss/listener.h"
#include "handover/batch.h"

/* Lends a listener to a batch that has room. The reader takes the batch's descriptors. */
void process_state_put_listener(struct batch *batch, const struct listener *listener);
int process_state_get_listeners(struct batch *batch, struct list *inherited);

/* Which services and upstreams an administrator has drained. */
struct drained {
    struct buffer records;
};

void drained_note(struct drained *drained);
bool drained_has_service(const struct drained *drained, const char *name);
void drained_apply(const struct drained *drained, struct service *service,
                   struct drain_params drain);

/* This process's pid, and what is drained in it. */
void process_state_put(struct buffer *out);
int process_state_get(const struct buffer *records, pid_t *pid, struct drained *drained);

/* The reader closes the copies in `listeners` that are not kept, and marks the movable services. */
void process_state_put_offer(struct buffer *out, struct list *listeners,
                             const struct config *config);
int process_state_get_offer(const struct buffer *records, struct list *listeners);

/* What has been counted since stats_confirm_gains(). The reader is for any thread. */
void process_state_put_counts(struct buffer *out);
int process_state_get_counts(const struct buffer *records);
