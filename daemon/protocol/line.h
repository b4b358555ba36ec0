/*
 * Reading a line of a text protocol in fixed memory, however it is split. Of a long line only the
 * two ends are kept. Pure functions.
 */
#pragma once

#include <string.h>
#include <strings.h>

#include "protocol/tracker.h"

enum { LINE_HEAD_BYTES = 48, LINE_TAIL_BYTES = 16, LINE_BYTES = LINE_HEAD_BYTES + LINE_TAIL_BYTES };

/* The part that has come so far. All zeroes between lines. */
struct partial_line {
    uint8_t size;
    bool truncated;
    char text[LINE_BYTES];
};

/* NOLINTBEGIN(bugprone-macro-parentheses): `line` is part of a designator. */
#define PARTIAL_LINE_FIELDS(type, line)                                                            \
    STATE_FIELD(type, line.size, LINE_BYTES), STATE_FIELD(type, line.truncated, 1),                \
        STATE_EACH(type, line.text, , UINT8_MAX)
/* NOLINTEND(bugprone-macro-parentheses) */

struct line {
    bool complete, truncated, ends_in_crlf;
    struct bytes text; /* Without its CRLF or LF. If it is truncated, only the head. */
    struct bytes tail; /* The same as `text`, unless it is truncated. */
    char copy[LINE_BYTES];
};

/* Takes bytes up to and including the next LF, and returns how many. `line` is the line so far. */
size_t line_feed(struct partial_line *partial, struct bytes bytes, struct line *line);

/* Returns false unless all of `text` is 1 to 18 decimal digits. */
bool line_parse_number(struct bytes text, uint64_t *number);

/* These two ignore the case of letters. */
static inline bool text_starts_with(struct bytes text, struct bytes prefix)
{
    return text.size >= prefix.size && strncasecmp(text.data, prefix.data, prefix.size) == 0;
}

static inline bool text_equals(struct bytes text, struct bytes other)
{
    return text.size == other.size && text_starts_with(text, other);
}

static inline struct bytes text_after(struct bytes text, size_t size)
{
    return (struct bytes){text.data + size, text.size - size};
}
