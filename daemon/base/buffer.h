/*
 * A queue of bytes that owns no memory while it is empty. All zeroes is an empty buffer.
 * No locking.
 *
 * A failed append changes nothing but sets `failed`, so that code which builds a text or a record
 * from many pieces can check once, at the end.
 */
#pragma once

#include <stdarg.h>
#include <stdbool.h>
#include <stddef.h>
#include <stdint.h>

struct buffer {
    char *memory;
    uint32_t start, end, capacity;
    bool failed;
    bool secret; /* Its memory is wiped before it is freed. Once set, this stays set. */
};

/* Each returns 0 or -ENOMEM. A buffer holds less than 4 GiB. */
int buffer_append(struct buffer *buffer, const void *data, size_t size);
int buffer_vprintf(struct buffer *buffer, const char *format, va_list arguments)
    __attribute__((format(printf, 2, 0)));
int buffer_printf(struct buffer *buffer, const char *format, ...)
    __attribute__((format(printf, 2, 3)));

/* Appends a string as JSON spells it, in quotes. For printable ASCII, Prometheus reads it too. */
void buffer_append_quoted(struct buffer *buffer, const char *text);

/* Appends the rest of a file. Returns 0, -EFBIG once past `limit_bytes`, or another errno. */
int buffer_read_file(struct buffer *buffer, int fd, size_t limit_bytes);

/* Drops bytes from the front. Those that are left may move. */
void buffer_consume(struct buffer *buffer, size_t size);

void buffer_free(struct buffer *buffer);

static inline const char *buffer_data(const struct buffer *buffer)
{
    return buffer->memory ? buffer->memory + buffer->start : "";
}

static inline size_t buffer_size(const struct buffer *buffer)
{
    return buffer->end - buffer->start;
}

/* The memory that it has written to. The rest of its capacity is only address space. */
static inline size_t buffer_footprint(const struct buffer *buffer)
{
    return buffer->end;
}
