/*
 * The framing of Redis's protocol, RESP 2 and 3: finding where each command and each reply ends,
 * and the few words in it that redis.c needs. Pure functions.
 */
#pragma once

#include "protocol/line.h"

enum { RESP_WORDS_BYTES = 24 };

/* One command or reply, as far as it has passed. All zeroes between them. */
struct resp {
    struct partial_line line;
    uint64_t items_left; /* Itself, and the elements of its aggregates. */
    uint64_t left_bytes; /* Of a bulk string, with its CRLF. */
    uint8_t position;    /* Of the present element, from 1, counted no further than 4. */
    bool keeps_string;

    uint8_t type; /* Its first byte; or RESP_INLINE. */
    uint32_t
        count; /* Of its elements. RESP_UNCOUNTED for an inline command that is hard to split. */
    uint32_t number; /* Its third element, if that is an integer. */
    /*
     * The start of its first element, in lower case. For the command CLIENT the next two follow,
     * each after a space. For a simple string, its first byte.
     */
    uint8_t words_size;
    char words[RESP_WORDS_BYTES];
};

#define RESP_INLINE 'i'
#define RESP_UNCOUNTED UINT32_MAX

/* NOLINTBEGIN(bugprone-macro-parentheses): `resp` is part of a designator. */
#define RESP_FIELDS(state, resp)                                                                   \
    PARTIAL_LINE_FIELDS(state, resp.line), STATE_FIELD(state, resp.items_left, INT64_MAX),         \
        STATE_FIELD(state, resp.left_bytes, INT64_MAX), STATE_FIELD(state, resp.position, 4),      \
        STATE_FIELD(state, resp.keeps_string, 1), STATE_FIELD(state, resp.type, UINT8_MAX),        \
        STATE_FIELD(state, resp.count, UINT32_MAX), STATE_FIELD(state, resp.number, UINT32_MAX),   \
        STATE_FIELD(state, resp.words_size, RESP_WORDS_BYTES),                                     \
        STATE_EACH(state, resp.words, , UINT8_MAX)
/* NOLINTEND(bugprone-macro-parentheses) */

enum resp_result { RESP_INCOMPLETE, RESP_COMPLETE, RESP_MALFORMED };

/* Takes at least one byte, and sets `size`. After RESP_COMPLETE the caller zeroes `resp`. */
enum resp_result resp_feed(struct resp *resp, enum direction direction, struct bytes bytes,
                           size_t *size);
/* As in struct tracker. */
size_t resp_skippable_bytes(const struct resp *resp);
enum resp_result resp_skip(struct resp *resp, size_t size);

static inline bool resp_has_begun(const struct resp *resp)
{
    return resp->items_left > 0 || resp->line.size > 0;
}

static inline struct bytes resp_words(const struct resp *resp)
{
    return (struct bytes){resp->words, resp->words_size};
}
