/*
 * The messages of a hand-over, on a unix SEQPACKET socket: a header, and with it a batch's fields
 * in a memfd, and its descriptors. One thread receives; any may send.
 *
 * Callers always speak the newest format, which is translated if the wire has an older one. HELLO
 * and REFUSED are the exception: they come before a version is agreed, so they have format 1's
 * layout for ever.
 */
#pragma once

#include "handover/batch.h"

struct wire {
    int fd;
    unsigned version; /* 0 until it is agreed. The first message to arrive then sets it. */
    int cancel_fd;    /* Once it is readable, waits end with -ECANCELED. May be -1. */
    uint64_t deadline_ms;
};

/* A copy that waits until that deadline, and cannot be cancelled. With 0 it never waits. */
static inline struct wire wire_until(const struct wire *wire, uint64_t deadline_ms)
{
    return (struct wire){wire->fd, wire->version, -1, deadline_ms};
}

/* Whether it has the messages past READY, by which the old process reports on its drain. */
static inline bool wire_has_reports(const struct wire *wire)
{
    return wire->version > 1;
}

/* `batch` may be NULL, and stays the caller's. Returns 0 or a negative errno. */
int wire_send(const struct wire *wire, enum message message, const struct batch *batch);
/* The same, and then frees the batch's fields. It closes no descriptor. */
int wire_send_once(const struct wire *wire, enum message message, struct batch *batch);

/*
 * Fills an empty batch, and returns the message; -EPIPE at the end; -EPROTONOSUPPORT for another
 * version; -ENOTSUP for an unknown must-understand field outside a channel; -EBADMSG; -EMFILE; or
 * another negative errno. `flags` is 0 or MSG_PEEK.
 */
int wire_receive(struct wire *wire, int flags, struct batch *batch);

/* As strerror(), for what these return. */
const char *wire_explain(int result);
