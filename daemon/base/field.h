/*
 * Tagged fields, the encoding of hand-over format 2. A field is a tag, as a number, and then its
 * value, as a string (record.h). No locking.
 *
 * A reader asks for the tags that it knows, so a later release can add fields. Zero and the empty
 * string are not written, and an absent field reads as those. A reader that meets a malformed field
 * or a value past its limit sets the record's `failed`, to be checked once at the end.
 */
#pragma once

#include "base/record.h"

/* A tag is a number below 0x10000, with any of these added. */
enum {
    /* Skipping it would lose something. No two such tags are equal, anywhere in the format. */
    FIELD_MUST_UNDERSTAND = 0x10000,
    /* With the above: its value is fields too, which are subject to the same rule. */
    FIELD_NESTED = 0x20000,
};

void field_put_number(struct buffer *out, unsigned tag, uint64_t number);
void field_put_bytes(struct buffer *out, unsigned tag, struct bytes bytes);
void field_put_text(struct buffer *out, unsigned tag, const char *text);

/* What is appended between these two is one field's value. It is written even if it is empty. */
size_t field_begin(struct buffer *out, unsigned tag);
void field_end(struct buffer *out, size_t begun);

/* Each reads the first field with that tag, and consumes nothing. */
uint64_t field_get_number(struct record *fields, unsigned tag, uint64_t limit);
struct bytes field_get_bytes(struct record *fields, unsigned tag);
void field_get_text(struct record *fields, unsigned tag, char *text, size_t size);

/* For a tag that repeats: consumes fields up to the next such. Returns false if there is none. */
bool field_next(struct record *fields, unsigned tag, struct record *value);

/*
 * Returns 0; -ENOTSUP if there is a must-understand tag that is not among the `count` tags
 * of `known`; or -EBADMSG.
 */
int fields_check(struct bytes fields, const unsigned *known, size_t count);
