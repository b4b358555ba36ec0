/* Tagged fields once more, from docs/handover-format.md, sharing no code with base/field.c. */
#pragma once

#include <errno.h>

#include "fuzz.h"
#include "handover/format.h"

enum { TAG_UNASSIGNED = 0xfffe, DEPTH_MAX = 8 };

/* ---- Each takes from the front of `input`, and returns whether it could. ---- */

static inline bool take_number(struct bytes *input, uint64_t *number)
{
    if (input->size < sizeof *number)
        return false;
    *number = 0;
    for (size_t i = 0; i < sizeof *number; i++)
        *number |= (uint64_t)take_byte(input) << (8 * i);
    return true;
}

/* Leaves `input` as it was if the field is malformed. */
static inline bool take_field(struct bytes *input, uint64_t *tag, struct bytes *value)
{
    struct bytes rest = *input;
    uint64_t size;
    if (!take_number(&rest, tag) || !take_number(&rest, &size) || size > rest.size)
        return false;
    *value = (struct bytes){rest.data, size};
    *input = (struct bytes){rest.data + size, rest.size - size};
    return true;
}

/* If there is no such field, what is left in `input` is malformed. */
static inline bool take_next(struct bytes *input, uint64_t tag, struct bytes *value)
{
    for (uint64_t found; take_field(input, &found, value);)
        if (found == tag)
            return true;
    *value = (struct bytes){"", 0};
    return false;
}

/* ---- Each reads the first field with that tag, and returns whether it is valid or absent. ---- */

static inline bool find_bytes(struct bytes fields, uint64_t tag, struct bytes *value)
{
    return take_next(&fields, tag, value) || fields.size == 0;
}

static inline bool find_number(struct bytes fields, uint64_t tag, uint64_t limit, uint64_t *number)
{
    struct bytes value;
    *number = 0;
    return find_bytes(fields, tag, &value) &&
           (value.size == 0 || (take_number(&value, number) && value.size == 0)) &&
           *number <= limit;
}

static inline bool find_text(struct bytes fields, uint64_t tag, size_t room, struct bytes *text)
{
    return find_bytes(fields, tag, text) && text->size < room &&
           !memchr(text->data, '\0', text->size);
}

/* ---- What format_check() must return ---- */

static inline bool is_known(uint64_t tag)
{
    for (size_t i = 0; i < format_known_tags.count; i++)
        if (format_known_tags.tags[i] == tag)
            return true;
    return false;
}

static inline int expected_check(struct bytes fields, unsigned depth)
{
    int result = depth > DEPTH_MAX ? -EBADMSG : 0;
    while (result == 0 && fields.size > 0) {
        uint64_t tag;
        struct bytes value;
        if (!take_field(&fields, &tag, &value))
            result = -EBADMSG;
        else if (tag & FIELD_MUST_UNDERSTAND && !is_known(tag))
            result = -ENOTSUP;
        else if (tag & FIELD_MUST_UNDERSTAND && tag & FIELD_NESTED)
            result = expected_check(value, depth + 1);
    }
    return result;
}
