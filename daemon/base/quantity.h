/*
 * Numbers, durations and sizes as people write them. Pure functions.
 * Each returns 0, -EINVAL if the text is not of that form, or -ERANGE if it is far too large.
 */
#pragma once

#include <stdint.h>

/* Plain decimal digits, with no sign and no leading zero. */
int quantity_parse_number(const char *text, int64_t *number);

/* "500ms", "1.5s", "1m", "1h", or seconds with no unit. Finer than 1 ms is not of that form. */
int quantity_parse_duration(const char *text, int64_t *duration_ms);

/* "64KiB", "1MiB", "1GiB", or bytes with "B" or no unit. */
int quantity_parse_size(const char *text, int64_t *size_bytes);

/* The shortest text that parses to the same value. Each returns `text`. */
enum { QUANTITY_TEXT_SIZE = 32 };
const char *quantity_format_duration(int64_t duration_ms, char text[QUANTITY_TEXT_SIZE]);
const char *quantity_format_size(int64_t size_bytes, char text[QUANTITY_TEXT_SIZE]);
