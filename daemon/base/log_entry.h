/*
 * One message of the log, and the parts of its text that are fields. Pure functions.
 *
 * An event reads "NAME key=value key=value", and may end with ": cause". Its keys come from the
 * format string, never from what that prints, so a value cannot pass for another field.
 */
#pragma once

#include <stdarg.h>

#include "base/record.h"

/* The values are syslog's priorities. */
enum log_level { LOG_LEVEL_ERROR = 3, LOG_LEVEL_WARNING = 4, LOG_LEVEL_INFO = 6 };

enum {
    LOG_TEXT_SIZE = 1000, /* Even fully escaped, a line of text fits in one write to a pipe. */
    LOG_FIELDS_MAX = 24,
};

struct log_field {
    struct bytes key, value;
    bool is_number;
};

/* The event and the fields may point into `text`, so an entry cannot be copied. */
struct log_entry {
    enum log_level level;
    bool unlabelled; /* As text, it does not start with its level. */
    char text[LOG_TEXT_SIZE];
    struct bytes event;
    struct log_field fields[LOG_FIELDS_MAX];
    size_t field_count;
};

void log_entry_add_field(struct log_entry *entry, const char *key, const char *value,
                         size_t value_size, bool is_number);

/*
 * For a text that `format` has printed: makes a field of each " key=%...". More conversions right
 * after the last value may print optional " key=value" pairs. Those are split at spaces, so a peer
 * must not be able to put a space into one.
 */
void log_entry_find_fields(struct log_entry *entry, const char *format, va_list arguments);

/* For an event whose text is all lulld's own: splits it at spaces. */
void log_entry_split_fields(struct log_entry *entry);
