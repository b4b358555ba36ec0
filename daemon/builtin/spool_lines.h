/* Messages in the spool file's format: one escaped line each, in a buffer that grows. */
#pragma once

#include <stddef.h>

/* Empty when zeroed. */
struct spool_lines {
    char *data;
    size_t size, capacity;
};

/* Returns 0, or -ENOMEM with `lines` unchanged. */
int spool_lines_add(struct spool_lines *lines, const char *message, size_t size);

/* Frees the buffer and leaves `lines` empty. */
void spool_lines_clear(struct spool_lines *lines);
