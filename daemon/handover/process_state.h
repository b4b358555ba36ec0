/*
 * All that a hand-over carries besides channels: each record's writer beside its reader. For the
 * thread that may change services. Readers return 0, -EBADMSG or -ENOMEM.
 */
#pragma once

#include "boss/listener.h"
#include "handover/batch.h"

/* Lends a listener to a parcel that has room. The reader takes the parcel's descriptors. */
void estate_put_listener(struct parcel *parcel, const struct listener *listener);
int estate_get_listeners(struct parcel *parcel, struct list *stock);

/* Which services and upstreams an administrator has drained. */
struct drained {
    struct buffer records;
};

void drained_note(struct drained *drained);
bool drained_has_service(const struct drained *drained, const char *name);
void drained_apply(const struct drained *drained, struct service *service,
                   struct drain_order order);

/* This process's pid, and what is drained in it. */
void estate_put(struct buffer *out);
int estate_get(const struct buffer *records, pid_t *pid, struct drained *drained);

/* The reader closes the copies in `listeners` that are not kept, and marks the movable services. */
void estate_put_offer(struct buffer *out, struct list *listeners, const struct config *config);
int estate_get_offer(const struct buffer *records, struct list *listeners);

/* What has been counted since stats_confirm_gains(). The reader is for any thread. */
void estate_put_counts(struct buffer *out);
int estate_get_counts(const struct buffer *records);
