/*
 * Numbers, durations and sizes as people write them. Pure functions.
 * Each returns 0, -EINVAL if the text is not of that form, or -ERANGE if it is far too large.
 */
#pragma once

#include <stdint.h>

/* Plain decimal digits, with no sign and no leading zero. */
int quantity_parse_number(const char *text, int64_t *number);

/*
 * These two take systemd's units in any case, and blanks around any number or unit. Several parts,
 * largest first, are added up.
 */

/* "500ms", "1.5 s", "1min 30s", or seconds with no unit. Finer than 1 ms is not of that form. */
int quantity_parse_duration(const char *text, int64_t *duration_ms);

/* "64KiB", "1 M", "1.5g", or bytes with "B" or no unit. A "K" is 1024 bytes. */
int quantity_parse_size(const char *text, int64_t *size_bytes);

/* For a text that is refused for having two meanings, as "1M" and "64MB" are: both. Else NULL. */
const char *quantity_duration_ambiguity(const char *text);
const char *quantity_size_ambiguity(const char *text);

/* A short text that parses to the same value, in the first release too. Each returns `text`. */
enum { QUANTITY_TEXT_SIZE = 32 };
const char *quantity_format_duration(int64_t duration_ms, char text[QUANTITY_TEXT_SIZE]);
const char *quantity_format_size(int64_t size_bytes, char text[QUANTITY_TEXT_SIZE]);
