#include "protocol/tracker_state.h"

#include <endian.h>
#include <string.h>

#include "base/field.h"

/* Where an integer of that size lies within a uint64_t. */
static size_t low_bytes(size_t size)
{
    return BYTE_ORDER == LITTLE_ENDIAN ? 0 : sizeof(uint64_t) - size;
}

static uint64_t load(const char *state, const struct state_field *field, size_t index)
{
    uint64_t value = 0;
    memcpy((char *)&value + low_bytes(field->size), state + field->offset + index * field->stride,
           field->size);
    return value;
}

static void store(char *state, const struct state_field *field, size_t index, uint64_t value)
{
    memcpy(state + field->offset + index * field->stride, (char *)&value + low_bytes(field->size),
           field->size);
}

void tracker_state_put(const struct tracker *tracker, const void *state, struct buffer *fields)
{
    for (unsigned i = 0; i < tracker->field_count; i++) {
        const struct state_field *field = &tracker->fields[i];
        size_t count = field->count;
        while (count > 0 && load(state, field, count - 1) == 0)
            count--;
        if (count == 0)
            continue;
        size_t begun = field_begin(fields, i + 1);
        for (size_t index = 0; index < count; index++)
            record_put_number(fields, load(state, field, index));
        field_end(fields, begun);
    }
}

bool tracker_state_get(const struct tracker *tracker, void *state, struct record fields)
{
    for (unsigned i = 0; i < tracker->field_count; i++) {
        const struct state_field *field = &tracker->fields[i];
        struct record numbers = {.rest = field_get_bytes(&fields, i + 1)};
        for (size_t index = 0; index < field->count && record_has_more(&numbers); index++)
            store(state, field, index, record_get_number(&numbers, field->limit));
        if (numbers.failed || numbers.rest.size > 0)
            return false;
    }
    return !fields.failed;
}
