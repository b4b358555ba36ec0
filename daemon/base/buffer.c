#include "base/buffer.h"

#include <errno.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/param.h>
#include <unistd.h>

enum { SMALLEST_BYTES = 128, READ_BYTES = 16 * 1024, SHRINK_BYTES = 64 * 1024 };

static void free_memory(struct buffer *buffer)
{
    if (buffer->secret && buffer->memory)
        explicit_bzero(buffer->memory, buffer->end);
    free(buffer->memory);
}

static bool move_to_new_memory(struct buffer *buffer, size_t capacity)
{
    size_t held = buffer_size(buffer);
    char *memory = malloc(capacity);
    if (!memory)
        return false;
    memcpy(memory, buffer_data(buffer), held);
    free_memory(buffer);
    buffer->memory = memory;
    buffer->start = 0;
    buffer->end = (uint32_t)held;
    buffer->capacity = (uint32_t)capacity;
    return true;
}

/* Returns room for `size` more bytes. Every byte is moved a bounded number of times on average. */
static char *reserve(struct buffer *buffer, size_t size)
{
    if (buffer->memory && size <= buffer->capacity - buffer->end)
        return buffer->memory + buffer->end;

    uint64_t held = buffer_size(buffer);
    uint64_t capacity = MAX(held + MAX(size, held / 2), SMALLEST_BYTES);
    if (size >= UINT32_MAX || capacity > UINT32_MAX ||
        !move_to_new_memory(buffer, (size_t)capacity)) {
        buffer->failed = true;
        return NULL;
    }
    return buffer->memory + buffer->end;
}

int buffer_append(struct buffer *buffer, const void *data, size_t size)
{
    if (size == 0)
        return 0;
    char *room = reserve(buffer, size);
    if (!room)
        return -ENOMEM;
    memcpy(room, data, size);
    buffer->end += (uint32_t)size;
    return 0;
}

int buffer_vprintf(struct buffer *buffer, const char *format, va_list arguments)
{
    char *text;
    int size = vasprintf(&text, format, arguments);
    if (size < 0) {
        buffer->failed = true;
        return -ENOMEM;
    }
    int result = buffer_append(buffer, text, (size_t)size);
    free(text);
    return result;
}

int buffer_printf(struct buffer *buffer, const char *format, ...)
{
    va_list arguments;
    va_start(arguments, format);
    int result = buffer_vprintf(buffer, format, arguments);
    va_end(arguments);
    return result;
}

void buffer_append_quoted(struct buffer *buffer, const char *text)
{
    buffer_append(buffer, "\"", 1);
    for (; *text; text++) {
        if (*text == '"' || *text == '\\')
            buffer_append(buffer, "\\", 1);
        if (*text >= ' ' && *text <= '~')
            buffer_append(buffer, text, 1);
        else
            buffer_printf(buffer, "\\u%04x", (unsigned char)*text);
    }
    buffer_append(buffer, "\"", 1);
}

int buffer_read_file(struct buffer *buffer, int fd, size_t limit_bytes)
{
    while (buffer_size(buffer) <= limit_bytes) {
        char *room = reserve(buffer, READ_BYTES);
        if (!room)
            return -ENOMEM;
        ssize_t size = read(fd, room, buffer->capacity - buffer->end);
        if (size <= 0) {
            int result = size < 0 ? -errno : 0;
            buffer_consume(buffer, 0); /* Gives the room back if nothing came. */
            return result;
        }
        buffer->end += (uint32_t)size;
    }
    return -EFBIG;
}

void buffer_consume(struct buffer *buffer, size_t size)
{
    buffer->start += (uint32_t)size;
    if (buffer->start == buffer->end)
        buffer_free(buffer);
    else if (buffer->start >= SHRINK_BYTES && buffer_size(buffer) <= buffer->start / 4)
        move_to_new_memory(buffer, buffer_size(buffer)); /* If that fails, it keeps what it has. */
}

void buffer_free(struct buffer *buffer)
{
    free_memory(buffer);
    *buffer = (struct buffer){.secret = buffer->secret};
}
