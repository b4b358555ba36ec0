/*
 * What the libFuzzer targets share. A target asserts properties of its parser, so that a wrong
 * answer stops it as a crash does. NAME.seeds holds its first inputs, one to a line, for printf %b.
 */
#pragma once

#undef NDEBUG
#include <assert.h>
#include <stdlib.h>
#include <string.h>

#include "base/record.h"

/* Each target defines this. */
static void check(struct bytes input);

int LLVMFuzzerTestOneInput(const uint8_t *data, size_t size);
int LLVMFuzzerTestOneInput(const uint8_t *data, size_t size)
{
    check((struct bytes){(const char *)data, size});
    return 0;
}

/* The input up to its first NUL. The caller frees it. */
static inline char *text_of(struct bytes input)
{
    char *text = strndup(input.data, input.size);
    assert(text);
    return text;
}

/* Takes a choice for the target itself off the front of the input. */
static inline unsigned char take_byte(struct bytes *input)
{
    if (input->size == 0)
        return 0;
    input->size--;
    return (unsigned char)*input->data++;
}

static inline struct bytes bytes_of(const struct buffer *buffer)
{
    return record_of(buffer).rest;
}

static inline bool bytes_equal(struct bytes a, struct bytes b)
{
    return a.size == b.size && (a.size == 0 || memcmp(a.data, b.data, a.size) == 0);
}
