/*
 * An outbound connection: a stream, and the attempt to connect it to one address. It knows nothing
 * of channels or upstreams, so its owner may replace it or do without. One worker's thread only.
 */
#pragma once

#include "io/stream.h"

union socket_address {
    struct sockaddr any;
    union endpoint endpoint;
    struct sockaddr_un path;
};

struct outbound {
    struct stream stream;
    uint64_t since_ms; /* When it began to connect; 0 before that. */
};

struct outbound_options {
    uint64_t connect_timeout_ms, keepalive_ms;
    bool eager; /* The owner has something to send as soon as it is connected. */
};

/* `job` is queued whenever it has something new to act on. End with stream_close(). */
void outbound_init(struct outbound *outbound, struct reactor *reactor, struct job *job);

/*
 * Call it from that job, which `timer` must queue too, for as long as it returns -EINPROGRESS. Then
 * it returns 0 or a negative errno. Output that was queued on the stream is kept for it.
 */
int outbound_connect(struct outbound *outbound, const union socket_address *address,
                     struct outbound_options options, struct timer *timer);

/* The same for a stream that is part of something else, and has been connecting since then. */
int outbound_connect_stream(struct stream *stream, uint64_t since_ms,
                            const union socket_address *address, struct outbound_options options,
                            struct timer *timer);

/* Gives up an attempt, and keeps the output for the next. */
void outbound_close_socket(struct stream *stream);

/* For one that was connected with no `keepalive_ms`. */
void outbound_set_keepalive(struct outbound *outbound, uint64_t keepalive_ms);
