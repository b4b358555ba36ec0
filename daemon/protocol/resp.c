#include "protocol/resp.h"

#include <ctype.h>

enum { CRLF_BYTES = 2, POSITION_MAX = 4, WORDS_MAX = 3 };

#define ITEMS_MAX ((uint64_t)1 << 60)

static void keep_words(struct resp *resp, struct bytes text)
{
    for (size_t i = 0; i < text.size && resp->words_size < RESP_WORDS_BYTES; i++)
        resp->words[resp->words_size++] = (char)tolower((unsigned char)text.data[i]);
}

/* Returns whether the word at that position is wanted, and if so makes ready for it. */
static bool begin_word(struct resp *resp, size_t position, enum direction direction)
{
    bool follows = direction == TO_UPSTREAM && position > 1 && position <= WORDS_MAX &&
                   text_starts_with(resp_words(resp), BYTES("client"));
    if (follows)
        keep_words(resp, BYTES(" "));
    return position == 1 || follows;
}

static enum resp_result end_item(struct resp *resp)
{
    resp->keeps_string = false;
    return resp->items_left > 0 && --resp->items_left > 0 ? RESP_INCOMPLETE : RESP_COMPLETE;
}

/* ---- Inline commands ---- */

static enum resp_result read_inline(struct resp *resp, const struct line *line)
{
    struct bytes text = line->text;
    resp->type = RESP_INLINE;
    for (size_t start = 0, end; start < text.size; start = end + 1) {
        for (end = start; end < text.size && !isspace((unsigned char)text.data[end]);)
            end++;
        if (end > start && begin_word(resp, ++resp->count, TO_UPSTREAM))
            keep_words(resp, (struct bytes){text.data + start, end - start});
    }
    if (line->truncated || memchr(text.data, '"', text.size) || memchr(text.data, '\'', text.size))
        resp->count = RESP_UNCOUNTED;
    bool has_plain_name = resp->words_size > 0 && isalpha((unsigned char)resp->words[0]);
    return resp->count == 0 || has_plain_name ? RESP_COMPLETE : RESP_MALFORMED;
}

/* ---- Typed items ---- */

/* Looks at a partial line too, since another protocol may never send an LF. */
static bool may_begin_with(const struct resp *resp, enum direction direction, unsigned char byte)
{
    if (direction == TO_CLIENT)
        return byte != 0 && strchr("+-:$*_,#!=(%~>|", byte);
    return resp->items_left > 0 ? byte == '$' : isprint(byte) || isspace(byte);
}

static enum resp_result read_aggregate(struct resp *resp, char type, uint64_t count)
{
    bool is_whole = resp->position == 0;
    if (is_whole)
        resp->count = (uint32_t)MIN(count, RESP_UNCOUNTED - 1);
    else
        resp->position = POSITION_MAX;
    resp->items_left += type == '%' || type == '|' ? 2 * count : count;
    resp->items_left += type == '|' && !is_whole; /* An attribute is followed by its element. */
    return count > UINT32_MAX || resp->items_left > ITEMS_MAX ? RESP_MALFORMED : end_item(resp);
}

static enum resp_result read_item(struct resp *resp, enum direction direction,
                                  const struct line *line)
{
    char type = line->text.data[0];
    struct bytes rest = text_after(line->text, 1);
    if (resp->items_left == 0) {
        resp->type = (uint8_t)type;
        resp->items_left = 1;
    } else if (resp->position < POSITION_MAX) {
        resp->position++;
    }

    uint64_t number = 0;
    bool is_number = !line->truncated && line_parse_number(rest, &number);
    switch (type) {
    case '$':
    case '!':
    case '=':
        if (!is_number)
            break;
        resp->left_bytes = number + CRLF_BYTES;
        resp->keeps_string = begin_word(resp, resp->position, direction);
        return RESP_INCOMPLETE;
    case '*':
    case '~':
    case '>':
    case '%':
    case '|':
        if (!is_number)
            break;
        return read_aggregate(resp, type, number);
    default:
        if (type == '+' && resp->position == 0)
            keep_words(resp, (struct bytes){rest.data, MIN(rest.size, 1)});
        if (type == ':' && resp->position == 3)
            resp->number = (uint32_t)number;
        return end_item(resp);
    }
    return text_equals(rest, BYTES("-1")) ? end_item(resp) : RESP_MALFORMED;
}

static size_t string_bytes(const struct resp *resp)
{
    return (size_t)MIN(resp->left_bytes, SIZE_MAX);
}

size_t resp_skippable_bytes(const struct resp *resp)
{
    return resp->keeps_string && resp->words_size < RESP_WORDS_BYTES ? 0 : string_bytes(resp);
}

enum resp_result resp_skip(struct resp *resp, size_t size)
{
    return (resp->left_bytes -= size) > 0 ? RESP_INCOMPLETE : end_item(resp);
}

enum resp_result resp_feed(struct resp *resp, enum direction direction, struct bytes bytes,
                           size_t *size)
{
    size_t left = string_bytes(resp);
    if (left > 0) {
        *size = MIN(bytes.size, left);
        if (resp->keeps_string && left > CRLF_BYTES)
            keep_words(resp, (struct bytes){bytes.data, MIN(*size, left - CRLF_BYTES)});
        return resp_skip(resp, *size);
    }

    if (resp->line.size == 0 && !may_begin_with(resp, direction, (unsigned char)bytes.data[0]))
        return RESP_MALFORMED;
    struct line line;
    *size = line_feed(&resp->line, bytes, &line);
    if (!line.complete)
        return RESP_INCOMPLETE;
    if (direction == TO_UPSTREAM && resp->items_left == 0 &&
        !text_starts_with(line.text, BYTES("*")))
        return read_inline(resp, &line);
    return line.text.size > 0 ? read_item(resp, direction, &line) : RESP_MALFORMED;
}
