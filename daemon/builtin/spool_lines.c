#include "builtin/spool_lines.h"

#include <errno.h>
#include <stdlib.h>

/* What follows the backslash; 0 for a byte that is stored as it is. */
static char escape_of(char byte)
{
    static const char escapes[256] = {['\\'] = '\\', ['\n'] = 'n', ['\r'] = 'r', ['\0'] = '0'};
    return escapes[(unsigned char)byte];
}

static size_t line_size(const char *message, size_t size)
{
    size_t escaped = 0;
    for (size_t i = 0; i < size; i++)
        escaped += escape_of(message[i]) != 0;
    return size + escaped + 1;
}

static int reserve(struct spool_lines *lines, size_t size)
{
    if (size <= lines->capacity - lines->size)
        return 0;
    size_t capacity = 2 * lines->size + size;
    char *data = realloc(lines->data, capacity);
    if (!data)
        return -ENOMEM;
    lines->data = data;
    lines->capacity = capacity;
    return 0;
}

int spool_lines_add(struct spool_lines *lines, const char *message, size_t size)
{
    int result = reserve(lines, line_size(message, size));
    if (result < 0)
        return result;

    char *out = lines->data + lines->size;
    for (size_t i = 0; i < size; i++) {
        char escape = escape_of(message[i]);
        if (escape) {
            *out++ = '\\';
            *out++ = escape;
        } else {
            *out++ = message[i];
        }
    }
    *out++ = '\n';
    lines->size = (size_t)(out - lines->data);
    return 0;
}

void spool_lines_clear(struct spool_lines *lines)
{
    free(lines->data);
    *lines = (struct spool_lines){0};
}
