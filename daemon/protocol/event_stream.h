/* Finding the ends of server-sent events, in a text/event-stream body. Pure functions. */
#pragma once

#include "protocol/tracker.h"

enum event_place {
    EVENT_BETWEEN,
    EVENT_IN_COMMENT, /* In one that stands between events. */
    EVENT_IN_LINE,
    EVENT_AFTER_LINE,
};

/* All zeroes at first. */
struct event_stream {
    uint8_t place;
    bool after_cr;
};

/* Takes bytes up to the end of the next event, and returns how many. */
size_t event_stream_feed(struct event_stream *stream, struct bytes bytes);

static inline bool event_stream_is_between(const struct event_stream *stream)
{
    return stream->place == EVENT_BETWEEN && !stream->after_cr;
}
