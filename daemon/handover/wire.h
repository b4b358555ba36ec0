/*
 * The messages of a hand-over, on a unix SEQPACKET socket: a header, and with it a parcel's records
 * in a memfd and its descriptors. docs/handover.md gives the format. One thread for each direction.
 */
#pragma once

#include "channel/parcel.h"

enum { WIRE_VERSION = 1 };

/* In the order of their use. The numbers are part of the format. */
enum message {
    MESSAGE_HELLO = 1, /* new: its pid */
    MESSAGE_LISTENERS, /* old: some of its listeners */
    MESSAGE_ESTATE,    /* old: its pid, and what is drained */
    MESSAGE_OFFER,     /* new: the listeners that it keeps, and the services that take channels */
    MESSAGE_REFUSED,   /* new, instead of any message before TAKEN: its exit status, and why */
    MESSAGE_CHANNELS,  /* old: some channels */
    MESSAGE_COUNTS,    /* old: counters; the first one ends the first channels */
    MESSAGE_TAKEN,     /* new: the point of no return */
    MESSAGE_SERVING,   /* new */
    MESSAGE_PROMOTED,  /* old: systemd follows the new process now */
    MESSAGE_READY,     /* new: so do the pid file and the control socket */
};

struct wire {
    int fd;
    int cancel_fd; /* Once it is readable, waits end with -ECANCELED. May be -1. */
    uint64_t deadline_ms;
};

/* `parcel` may be NULL, and stays the caller's. Returns 0 or a negative errno. */
int wire_send(const struct wire *wire, enum message message, const struct parcel *parcel);

/*
 * Fills an empty parcel, and returns the message; -EPIPE at the end; -EPROTONOSUPPORT for another
 * version; -EBADMSG; -EMFILE; or another negative errno. `flags` is 0 or MSG_PEEK.
 */
int wire_receive(const struct wire *wire, int flags, struct parcel *parcel);

/* As strerror(), for what these return. */
const char *wire_explain(int result);
