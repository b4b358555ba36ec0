/*
 * The encoding of hand-over state: numbers are 8 bytes, little-endian; a string of bytes is its
 * length, as a number, and then the bytes. No locking.
 *
 * Reading past the end, or a number past its limit, sets `failed` and yields nothing but zeroes
 * from then on, so a reader checks once, at the end.
 */
#pragma once

#include "base/buffer.h"

struct bytes {
    const char *data;
    size_t size;
};

/* Of a string literal, without its NUL. */
#define BYTES(literal) ((struct bytes){literal, sizeof(literal) - 1})

struct record {
    struct bytes rest;
    bool failed;
};

void record_put_number(struct buffer *out, uint64_t number);
void record_put_bytes(struct buffer *out, const void *data, size_t size);
void record_put_text(struct buffer *out, const char *text);
void record_put_buffer(struct buffer *out, const struct buffer *buffer);

/* What is appended between these two is one string. */
size_t record_begin_bytes(struct buffer *out);
void record_end_bytes(struct buffer *out, size_t begun);

uint64_t record_get_number(struct record *record, uint64_t limit);
struct bytes record_get_bytes(struct record *record);

/* Each fails if the text holds a NUL or does not fit. `text` is always terminated. */
bool bytes_copy_text(struct bytes bytes, char *text, size_t size);
void record_get_text(struct record *record, char *text, size_t size);

static inline struct bytes buffer_bytes(const struct buffer *buffer)
{
    return (struct bytes){buffer_data(buffer), buffer_size(buffer)};
}

static inline struct record record_of(const struct buffer *buffer)
{
    return (struct record){.rest = buffer_bytes(buffer)};
}

static inline bool record_has_more(const struct record *record)
{
    return !record->failed && record->rest.size > 0;
}
