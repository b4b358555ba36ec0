/* Finding and writing message boundaries. Pure functions. */
#pragma once

#include "config/config.h"

enum frame_result {
    FRAME_COMPLETE,
    FRAME_INCOMPLETE,
    FRAME_TOO_LONG, /* Known as soon as the bytes so far prove it. */
    FRAME_MALFORMED,
};

struct frame {
    struct bytes message;
    size_t size; /* With its prefix or its line ending. */
};

/*
 * Looks for the first message in `input`, by `framing`, `length_bytes`, `byte_order` and
 * `max_message_bytes` of `config`. `scanned` starts at 0 and belongs to one stream: it remembers
 * how far an incomplete line was searched, so that the cost is linear however the bytes are split.
 */
enum frame_result framing_next(const struct service_config *config, struct bytes input,
                               size_t *scanned, struct frame *frame);

/* What goes around a message. */
struct envelope {
    char prefix[24];
    size_t prefix_size;
    struct bytes suffix;
};

/* Returns 0, or -EMSGSIZE if the framing cannot carry this message. */
int framing_envelope(const struct service_config *config, struct bytes message,
                     struct envelope *envelope);
