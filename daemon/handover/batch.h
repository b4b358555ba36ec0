/*
 * A batch is the contents of one message: fields, and the descriptors that go with them, in one
 * order. A saved channel is one channel's fields as plain data. Pure functions.
 */
#pragma once

#include "channel/channel.h"
#include "handover/format.h"

/* The kernel passes at most 253 descriptors in one message. */
enum { BATCH_FDS_MAX = 250 };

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
    struct bytes transport; /* The transport's own fields. */
};

struct saved_channel {
    char service[SERVICE_NAME_SIZE], signature[SERVICE_SIGNATURE_SIZE];
    union endpoint peer;
    enum channel_phase phase;
    enum lull_reason reason;
    bool opened;
    uint64_t opened_ms, handled_bytes;
    size_t loop; /* From 1: channels with the same must share a worker. 0: any will do. */
    struct bytes input;
    size_t stream_count; /* The client's, and perhaps the upstream's. Each has one socket. */
    struct saved_stream streams[2];
    struct bytes handler; /* The handler's own fields. */
};

/* Appends a channel's fields. */
void batch_put_channel(struct buffer *out, const struct saved_channel *saved);
/*
 * Returns 0, with `result` pointing into `fields`; or -EBADMSG. Returns -ENOTSUP for a channel with
 * an unknown must-understand field, and sets only its service, peer and number of sockets.
 */
int batch_get_channel(struct bytes fields, struct saved_channel *result);

/* Closes the descriptors that have not been set to -1, and empties the batch. */
void batch_discard(struct batch *batch);
