/* Connecting to one upstream, by each of its addresses in turn. One worker's thread only. */
#pragma once

#include "io/stream.h"
#include "proxy/upstream.h"

/* To begin, set `upstream` and `eager`, and zero the rest. */
struct dialer {
    struct upstream *upstream;
    uint64_t since_ms;
    unsigned address_index;
    int last_error;
    bool eager; /* The owner has something to send as soon as it is connected. */
};

enum dial_result { DIAL_PENDING, DIAL_CONNECTED, DIAL_FAILED };

/*
 * Call it from the job of `stream` and `timer` until the result is known, which it also reports to
 * the upstream. Output that was queued on the stream is kept for whichever socket connects.
 */
enum dial_result dialer_advance(struct dialer *dialer, struct stream *stream, struct timer *timer,
                                const struct service_config *config);
