#include "protocol/event_stream.h"

static enum event_place place_after(enum event_place place, char byte)
{
    if (byte == '\r' || byte == '\n')
        return place == EVENT_IN_LINE ? EVENT_AFTER_LINE : EVENT_BETWEEN;
    if (place == EVENT_IN_COMMENT || (place == EVENT_BETWEEN && byte == ':'))
        return EVENT_IN_COMMENT;
    return EVENT_IN_LINE;
}

size_t event_stream_feed(struct event_stream *stream, struct bytes bytes)
{
    for (size_t i = 0; i < bytes.size; i++) {
        char byte = bytes.data[i];
        if (byte != '\n' || !stream->after_cr)
            stream->place = (uint8_t)place_after(stream->place, byte);
        stream->after_cr = byte == '\r';
        if (event_stream_is_between(stream))
            return i + 1;
    }
    return bytes.size;
}
