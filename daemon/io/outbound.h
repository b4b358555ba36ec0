/*
 * An outbound connection: a stream, and the attempt to connect it, by each of a target's addresses
 * in turn. It knows nothing of channels or upstreams, so its owner may replace it or do without.
 * One worker's thread only.
 */
#pragma once

#include "io/lookup.h"
#include "io/stream.h"

struct outbound {
    struct stream stream;
    uint64_t since_ms; /* When it began to try the present address; 0 before the first. */
    int last_error;
    uint8_t address_index;
    bool eager; /* The owner has something to send as soon as it is connected. */
};

struct outbound_options {
    uint64_t connect_timeout_ms; /* For each address. */
    uint64_t keepalive_ms;
};

/* `job` is queued whenever it has something new to act on. End with stream_close(). */
void outbound_init(struct outbound *outbound, struct reactor *reactor, struct job *job);

/*
 * Call it from that job, which `timer` must queue too, for as long as it returns -EINPROGRESS. Then
 * it returns 0, or the last address's negative errno; after that it may be tried on another target.
 * Output that was queued on the stream is kept for whichever socket connects.
 */
int outbound_connect(struct outbound *outbound, struct lookup *addresses,
                     struct outbound_options options, struct timer *timer);
