#include "protocol/line.h"

#include <sys/param.h>

enum { DIGITS_MAX = 18 };

static void keep(struct partial_line *partial, struct bytes bytes)
{
    size_t fitting = MIN(bytes.size, (size_t)LINE_BYTES - partial->size);
    memcpy(partial->text + partial->size, bytes.data, fitting);
    partial->size += (uint8_t)fitting;

    size_t more = MIN(bytes.size - fitting, LINE_TAIL_BYTES);
    char *tail = partial->text + LINE_HEAD_BYTES;
    memmove(tail, tail + more, LINE_TAIL_BYTES - more);
    memcpy(tail + LINE_TAIL_BYTES - more, bytes.data + bytes.size - more, more);
    partial->truncated |= more > 0;
}

size_t line_feed(struct partial_line *partial, struct bytes bytes, struct line *line)
{
    const char *end = memchr(bytes.data, '\n', bytes.size);
    struct bytes text = {bytes.data, end ? (size_t)(end - bytes.data) : bytes.size};
    size_t taken = text.size + (end != NULL);
    line->complete = end != NULL;
    line->truncated = text.size > LINE_BYTES;

    if (!end || partial->size > 0) {
        keep(partial, text);
        text = (struct bytes){memcpy(line->copy, partial->text, LINE_BYTES), partial->size};
        line->truncated = partial->truncated && partial->size == LINE_BYTES;
        if (end)
            *partial = (struct partial_line){0};
    }
    line->text = line->tail = text;
    if (line->truncated) {
        line->text.size = LINE_HEAD_BYTES;
        line->tail = text_after(text, text.size - LINE_TAIL_BYTES);
    }
    line->ends_in_crlf = end && text.size > 0 && text.data[text.size - 1] == '\r';
    if (line->ends_in_crlf) {
        line->tail.size--;
        line->text.size -= !line->truncated;
    }
    return taken;
}

bool line_parse_number(struct bytes text, uint64_t *number)
{
    uint64_t value = 0;
    if (text.size == 0 || text.size > DIGITS_MAX)
        return false;
    for (size_t i = 0; i < text.size; i++) {
        if (text.data[i] < '0' || text.data[i] > '9')
            return false;
        value = value * 10 + (uint64_t)(text.data[i] - '0');
    }
    *number = value;
    return true;
}
