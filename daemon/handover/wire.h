/*
 * The messages of a hand-over, on a unix SEQPACKET socket: a header, and with it a batch's records
 * in a memfd and its descriptors. docs/handover.md gives the format. One thread receives; any may
 * send.
 */
#pragma once

#include "handover/batch.h"

enum { WIRE_VERSION = 1 };

/* In the order of their use. The numbers are part of the format. */
enum message {
    MESSAGE_HELLO = 1,     /* new: its pid */
    MESSAGE_LISTENERS,     /* old: some of its listeners */
    MESSAGE_PROCESS_STATE, /* old: its pid, and what is drained */
    MESSAGE_OFFER,    /* new: the listeners that it keeps, and the services that take channels */
    MESSAGE_REFUSED,  /* new, instead of any message before TAKEN: its exit status, and why */
    MESSAGE_CHANNELS, /* old: some channels */
    MESSAGE_COUNTS,   /* old: counters; the first one ends the first channels */
    MESSAGE_TAKEN,    /* new: the point of no return */
    MESSAGE_SERVING,  /* new */
    MESSAGE_PROMOTED, /* old: systemd has been told to follow the new process */
    MESSAGE_READY,    /* new: so do the pid file and the control socket */

    /* Only if the old process offers these (see successor.h), and the new one takes that up. */
    MESSAGE_ASK_STATE,    /* new; ahead of OFFER, it takes up the offer and gets no answer */
    MESSAGE_ASK_CHANNELS, /* new: for a STATE that lists each channel too */
    MESSAGE_STATE,        /* old: what it still has open */
    MESSAGE_STOP,         /* new: the times of its own drain */
    MESSAGE_FINISHED,     /* old: what its drain lost besides channels */
    MESSAGE_LOG_LOST,     /* old: how many lines it could not log */
    MESSAGE_NOTIFY,       /* new: a notice to pass on to systemd */
    MESSAGE_REPORT,       /* new: its final report */
    MESSAGE_LAST = MESSAGE_REPORT,
};

struct wire {
    int fd;
    int cancel_fd; /* Once it is readable, waits end with -ECANCELED. May be -1. */
    uint64_t deadline_ms;
};

/* `batch` may be NULL, and stays the caller's. Returns 0 or a negative errno. */
int wire_send(const struct wire *wire, enum message message, const struct batch *batch);

/* The same for records that were made for the purpose. It frees them, and closes no descriptor. */
int wire_send_once(const struct wire *wire, enum message message, struct batch *batch);

/*
 * Fills an empty batch, and returns the message; -EPIPE at the end; -EPROTONOSUPPORT for another
 * version; -EBADMSG; -EMFILE; or another negative errno. `flags` is 0 or MSG_PEEK.
 */
int wire_receive(const struct wire *wire, int flags, struct batch *batch);

/* As strerror(), for what these return. */
const char *wire_explain(int result);
