#include "base/record.h"

#include <endian.h>
#include <string.h>

void record_put_number(struct buffer *out, uint64_t number)
{
    uint64_t encoded = htole64(number);
    buffer_append(out, &encoded, sizeof encoded);
}

void record_put_bytes(struct buffer *out, const void *data, size_t size)
{
    record_put_number(out, size);
    buffer_append(out, data, size);
}

void record_put_text(struct buffer *out, const char *text)
{
    record_put_bytes(out, text, strlen(text));
}

void record_put_buffer(struct buffer *out, const struct buffer *buffer)
{
    record_put_bytes(out, buffer_data(buffer), buffer_size(buffer));
}

size_t record_begin_bytes(struct buffer *out)
{
    record_put_number(out, 0);
    return buffer_size(out);
}

void record_end_bytes(struct buffer *out, size_t begun)
{
    uint64_t encoded = htole64(buffer_size(out) - begun);
    if (!out->failed)
        memcpy(out->memory + out->start + begun - sizeof encoded, &encoded, sizeof encoded);
}

static struct bytes take(struct record *record, uint64_t size)
{
    record->failed |= size > record->rest.size;
    if (record->failed)
        return (struct bytes){"", 0};
    struct bytes taken = {record->rest.data, (size_t)size};
    record->rest.data += taken.size;
    record->rest.size -= taken.size;
    return taken;
}

uint64_t record_get_number(struct record *record, uint64_t limit)
{
    uint64_t encoded = 0;
    struct bytes taken = take(record, sizeof encoded);
    memcpy(&encoded, taken.data, taken.size);
    record->failed |= le64toh(encoded) > limit;
    return record->failed ? 0 : le64toh(encoded);
}

struct bytes record_get_bytes(struct record *record)
{
    return take(record, record_get_number(record, UINT64_MAX));
}

bool bytes_copy_text(struct bytes bytes, char *text, size_t size)
{
    bool fits = bytes.size < size && !memchr(bytes.data, '\0', bytes.size);
    size_t length = fits ? bytes.size : 0;
    memcpy(text, bytes.data, length);
    text[length] = '\0';
    return fits;
}

void record_get_text(struct record *record, char *text, size_t size)
{
    bool fits = bytes_copy_text(record_get_bytes(record), text, size);
    record->failed |= !fits;
}
