#include "base/field.h"

#include <endian.h>
#include <errno.h>
#include <string.h>

enum { NESTING_MAX = 8 };

void field_put_number(struct buffer *out, unsigned tag, uint64_t number)
{
    uint64_t field[] = {htole64(tag), htole64(sizeof number), htole64(number)};
    if (number != 0)
        buffer_append(out, field, sizeof field);
}

void field_put_bytes(struct buffer *out, unsigned tag, struct bytes bytes)
{
    if (bytes.size == 0)
        return;
    record_put_number(out, tag);
    record_put_bytes(out, bytes.data, bytes.size);
}

void field_put_text(struct buffer *out, unsigned tag, const char *text)
{
    field_put_bytes(out, tag, (struct bytes){text, strlen(text)});
}

size_t field_begin(struct buffer *out, unsigned tag)
{
    record_put_number(out, tag);
    return record_begin_bytes(out);
}

void field_end(struct buffer *out, size_t begun)
{
    record_end_bytes(out, begun);
}

/* Reads a tag and a size at once, since clients wait while every channel's fields are searched. */
static inline bool next_field(struct record *fields, uint64_t *tag, struct record *value)
{
    uint64_t head[2];
    struct bytes rest = fields->rest;
    if (!record_has_more(fields) || (fields->failed = rest.size < sizeof head))
        return false;
    memcpy(head, rest.data, sizeof head);
    if ((fields->failed = le64toh(head[1]) > rest.size - sizeof head))
        return false;

    size_t size = (size_t)le64toh(head[1]);
    *tag = le64toh(head[0]);
    *value = (struct record){.rest = {rest.data + sizeof head, size}};
    fields->rest = (struct bytes){rest.data + sizeof head + size, rest.size - sizeof head - size};
    return true;
}

bool field_next(struct record *fields, unsigned tag, struct record *value)
{
    for (uint64_t found; next_field(fields, &found, value);)
        if (found == tag)
            return true;
    return false;
}

struct bytes field_get_bytes(struct record *fields, unsigned tag)
{
    struct record rest = *fields, value;
    bool found = field_next(&rest, tag, &value);
    fields->failed |= rest.failed;
    return found ? value.rest : (struct bytes){"", 0};
}

uint64_t field_get_number(struct record *fields, unsigned tag, uint64_t limit)
{
    struct record value = {.rest = field_get_bytes(fields, tag)};
    uint64_t number = value.rest.size > 0 ? record_get_number(&value, limit) : 0;
    fields->failed |= value.failed || value.rest.size > 0;
    return fields->failed ? 0 : number;
}

void field_get_text(struct record *fields, unsigned tag, char *text, size_t size)
{
    bool fits = bytes_copy_text(field_get_bytes(fields, tag), text, size);
    fields->failed |= !fits;
}

static int check(struct record fields, const unsigned *known, size_t count, unsigned depth)
{
    int result = depth > NESTING_MAX ? -EBADMSG : 0;
    struct record value;
    for (uint64_t tag; result == 0 && next_field(&fields, &tag, &value);) {
        if (!(tag & FIELD_MUST_UNDERSTAND))
            continue;
        size_t i = 0;
        while (i < count && known[i] != tag)
            i++;
        if (i == count)
            result = -ENOTSUP;
        else if (tag & FIELD_NESTED)
            result = check(value, known, count, depth + 1);
    }
    return fields.failed ? -EBADMSG : result;
}

int fields_check(struct bytes fields, const unsigned *known, size_t count)
{
    return check((struct record){.rest = fields}, known, count, 0);
}
