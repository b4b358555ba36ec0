/*
 * Channels packed for another process: records, and the sockets that go with them, in one order.
 * docs/handover.md gives the format. Pure functions.
 */
#pragma once

#include "channel/channel.h"

/* The kernel passes at most 253 descriptors in one message. */
enum { BATCH_FDS_MAX = 250, BATCH_PROTOCOL_SIZE = 160 };

struct batch {
    struct buffer records;
    int fds[BATCH_FDS_MAX];
    size_t fd_count;
};

struct saved_stream {
    struct bytes output;
    uint64_t received_bytes, sent_bytes, last_io_ms;
    int error;
    bool input_ended, output_ended;
};

struct saved_channel {
    char service[SERVICE_NAME_SIZE], protocol[BATCH_PROTOCOL_SIZE];
    union endpoint peer;
    enum channel_phase phase;
    enum lull_reason reason;
    bool opened;
    uint64_t opened_ms, handled_bytes;
    struct bytes input;
    size_t stream_count; /* The client's, and perhaps the upstream's. */
    struct saved_stream streams[2];

    /* The kind's part. */
    uint32_t replies_owed;
    enum lull_reason ending; /* Why it will close once nothing is owed; or 0. */
    bool exchanged;          /* A request has had a reply. */
    bool full;               /* The module waits for on_writable. */
    struct bytes state;      /* The module's, or the upstream's address. */
};

/* What two services must have in common for channels to move between them. Returns `text`. */
const char *batch_protocol(const struct service_config *config, char text[BATCH_PROTOCOL_SIZE]);

void batch_put_channel(struct buffer *out, const struct saved_channel *saved);

/* Returns 0 or -EBADMSG. `result` points into `bytes`. */
int batch_get_channel(struct bytes bytes, struct saved_channel *result);

/* Closes the descriptors that have not been set to -1, and empties the batch. */
void batch_discard(struct batch *batch);
