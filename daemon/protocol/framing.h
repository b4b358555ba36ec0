/* Finding and writing message boundaries. Pure functions. */
#pragma once

#include "base/record.h"

/* The numbers are part of the hand-over format. */
enum framing_type {
    FRAMING_NONE,
    FRAMING_LINE,
    FRAMING_LENGTH,
    FRAMING_OCTET_COUNT,
    FRAMING_SYSLOG,    /* syslog.h finds the messages, and they are sent with an octet count. */
    FRAMING_OWN = 100, /* A module's on_frame finds the messages, and nothing goes around them. */
};
enum byte_order { BYTE_ORDER_BIG, BYTE_ORDER_LITTLE };

/* Each is an int64_t so that a table of settings can fill it. */
struct framing {
    int64_t type;
    int64_t length_bytes, byte_order; /* Of the prefix, for FRAMING_LENGTH. */
    int64_t max_message_bytes;
};

enum frame_result {
    FRAME_COMPLETE,
    FRAME_TRUNCATED, /* Only the start of a message that is too long, or that ended early. */
    FRAME_SKIPPED,   /* Bytes that are no message. These two are for syslog. */
    FRAME_INCOMPLETE,
    FRAME_TOO_LONG, /* Known as soon as the bytes so far prove it. */
    FRAME_MALFORMED,
};

struct frame {
    struct bytes message;
    size_t size; /* With its prefix or its line ending. */
};

/*
 * Looks for the first message in `input`. `scanned` starts at 0 and belongs to one stream: it
 * remembers how far an incomplete line was searched, so that the cost is linear however the bytes
 * are split.
 */
enum frame_result framing_next(const struct framing *framing, struct bytes input, size_t *scanned,
                               struct frame *frame);

/* The same for FRAMING_OWN, from what on_frame has returned. */
enum frame_result framing_judge_size(const struct framing *framing, struct bytes input,
                                     int64_t size, struct frame *frame);

/* What goes around a message. */
struct envelope {
    char prefix[24];
    size_t prefix_size;
    struct bytes suffix;
};

/* Returns 0, or -EMSGSIZE if the framing cannot carry this message. */
int framing_envelope(const struct framing *framing, struct bytes message,
                     struct envelope *envelope);
