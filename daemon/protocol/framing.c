#include "protocol/framing.h"

#include <errno.h>
#include <stdio.h>
#include <string.h>

static enum frame_result next_line(struct bytes input, uint64_t limit, size_t *scanned,
                                   struct frame *frame)
{
    const char *newline = memchr(input.data + *scanned, '\n', input.size - *scanned);
    size_t end = newline ? (size_t)(newline - input.data) : input.size;
    size_t size = end - (end > 0 && input.data[end - 1] == '\r');
    *scanned = newline ? 0 : input.size;
    if (size > limit)
        return FRAME_TOO_LONG;
    if (!newline)
        return FRAME_INCOMPLETE;
    *frame = (struct frame){{input.data, size}, end + 1};
    return FRAME_COMPLETE;
}

static enum frame_result take_body(struct bytes input, size_t prefix_size, uint64_t size,
                                   uint64_t limit, struct frame *frame)
{
    if (size > limit)
        return FRAME_TOO_LONG;
    if (input.size - prefix_size < size)
        return FRAME_INCOMPLETE;
    *frame = (struct frame){{input.data + prefix_size, (size_t)size}, prefix_size + (size_t)size};
    return FRAME_COMPLETE;
}

/* How far the prefix's byte at `index` is shifted. */
static size_t shift_of(const struct framing *framing, size_t index)
{
    size_t last = (size_t)framing->length_bytes - 1;
    return 8 * (framing->byte_order == BYTE_ORDER_LITTLE ? index : last - index);
}

static enum frame_result next_prefixed(const struct framing *framing, struct bytes input,
                                       uint64_t limit, struct frame *frame)
{
    size_t prefix_size = (size_t)framing->length_bytes;
    if (input.size < prefix_size)
        return FRAME_INCOMPLETE;
    uint64_t size = 0;
    for (size_t i = 0; i < prefix_size; i++)
        size |= (uint64_t)(unsigned char)input.data[i] << shift_of(framing, i);
    return take_body(input, prefix_size, size, limit, frame);
}

/* RFC 6587, 3.4.1: a decimal length that does not start with 0, a space, and the message. */
static enum frame_result next_counted(struct bytes input, uint64_t limit, struct frame *frame)
{
    uint64_t size = 0;
    for (size_t i = 0; i < input.size; i++) {
        char byte = input.data[i];
        if (byte == ' ' && i > 0)
            return take_body(input, i + 1, size, limit, frame);
        if (byte < (i == 0 ? '1' : '0') || byte > '9')
            return FRAME_MALFORMED;
        size = size * 10 + (uint64_t)(byte - '0');
        if (size > limit)
            return FRAME_TOO_LONG;
    }
    return FRAME_INCOMPLETE;
}

enum frame_result framing_next(const struct framing *framing, struct bytes input, size_t *scanned,
                               struct frame *frame)
{
    uint64_t limit = (uint64_t)framing->max_message_bytes;
    if (input.size == 0)
        return FRAME_INCOMPLETE;
    switch (framing->type) {
    case FRAMING_LINE:
        return next_line(input, limit, scanned, frame);
    case FRAMING_LENGTH:
        return next_prefixed(framing, input, limit, frame);
    case FRAMING_OCTET_COUNT:
        return next_counted(input, limit, frame);
    default:
        *frame = (struct frame){input, input.size};
        return FRAME_COMPLETE;
    }
}

enum frame_result framing_judge_size(const struct framing *framing, struct bytes input,
                                     int64_t size, struct frame *frame)
{
    uint64_t limit = (uint64_t)framing->max_message_bytes;
    if (size < 0)
        return FRAME_MALFORMED;
    if (size == 0)
        return input.size >= limit ? FRAME_TOO_LONG : FRAME_INCOMPLETE;
    return take_body(input, 0, (uint64_t)size, limit, frame);
}

int framing_envelope(const struct framing *framing, struct bytes message, struct envelope *envelope)
{
    struct envelope made = {.suffix = {"", 0}};
    switch (framing->type) {
    case FRAMING_LINE:
        if (message.size > 0 && memchr(message.data, '\n', message.size))
            return -EMSGSIZE;
        /* A CR at the end of the message would be taken for part of a bare LF ending. */
        made.suffix = message.size > 0 && message.data[message.size - 1] == '\r'
                          ? (struct bytes){"\r\n", 2}
                          : (struct bytes){"\n", 1};
        break;
    case FRAMING_LENGTH:
        made.prefix_size = (size_t)framing->length_bytes;
        if ((uint64_t)message.size >> (8 * made.prefix_size))
            return -EMSGSIZE;
        for (size_t i = 0; i < made.prefix_size; i++)
            made.prefix[i] = (char)(message.size >> shift_of(framing, i));
        break;
    case FRAMING_OCTET_COUNT:
    case FRAMING_SYSLOG:
        if (message.size == 0)
            return -EMSGSIZE;
        made.prefix_size = (size_t)snprintf(made.prefix, sizeof made.prefix, "%zu ", message.size);
        break;
    default:
        break;
    }
    *envelope = made;
    return 0;
}
