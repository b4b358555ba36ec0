#include "base/log_entry.h"

#include <stdio.h>
#include <string.h>

#define KEY_CHARACTERS "abcdefghijklmnopqrstuvwxyz0123456789_"

static void add_field(struct log_entry *entry, struct log_field field)
{
    if (entry->field_count < LOG_FIELDS_MAX)
        entry->fields[entry->field_count++] = field;
}

void log_entry_add_field(struct log_entry *entry, const char *key, const char *value,
                         size_t value_size, bool is_number)
{
    add_field(entry, (struct log_field){{key, strlen(key)}, {value, value_size}, is_number});
}

/* Adds a pair that stands in the text as " key=value". What comes before the first is the event. */
static void add_pair(struct log_entry *entry, size_t key_size, struct bytes value, bool is_number)
{
    struct bytes key = {value.data - 1 - key_size, key_size};
    if (entry->field_count == 0)
        entry->event = (struct bytes){entry->text, (size_t)(key.data - 1 - entry->text)};
    add_field(entry, (struct log_field){key, value, is_number});
}

/* If `text` starts with " key=", the key's size; otherwise 0. */
static size_t key_size_at(const char *text)
{
    size_t size = text[0] == ' ' ? strspn(text + 1, KEY_CHARACTERS) : 0;
    return size > 0 && text[1 + size] == '=' ? size : 0;
}

static void split_pairs(struct log_entry *entry, const char *at, bool has_numbers)
{
    for (size_t key_size; (key_size = key_size_at(at)) > 0;) {
        at += key_size + strlen(" =");
        size_t size = strcspn(at, " ");
        bool is_number = has_numbers && size > 0 && strspn(at, "0123456789") == size;
        add_pair(entry, key_size, (struct bytes){at, size}, is_number);
        at += size;
    }
}

void log_entry_split_fields(struct log_entry *entry)
{
    const char *at = entry->text;
    while (*at && key_size_at(at) == 0)
        at++;
    split_pairs(entry, at, true);
}

/* How many bytes `format` prints before it comes to `end`, which is outside any conversion. */
static size_t printed_size(const char *format, const char *end, va_list arguments)
{
    char start[LOG_TEXT_SIZE];
    snprintf(start, sizeof start, "%.*s", (int)(end - format), format);
    va_list copy;
    va_copy(copy, arguments);
#pragma GCC diagnostic push
#pragma GCC diagnostic ignored "-Wformat-nonliteral" /* It is the start of a checked format. */
    int size = vsnprintf(NULL, 0, start, copy);
#pragma GCC diagnostic pop
    va_end(copy);
    return (size_t)size;
}

void log_entry_find_fields(struct log_entry *entry, const char *format, va_list arguments)
{
    for (const char *at = format; (at = strchr(at, ' ')); at++) {
        size_t key_size = key_size_at(at);
        const char *percent = at + key_size + strlen(" =");
        if (key_size == 0 || *percent != '%')
            continue;
        const char *letter = percent + 1 + strspn(percent + 1, "0123456789.*hljzt");
        size_t start = printed_size(format, percent, arguments);
        size_t end = printed_size(format, letter + 1, arguments);
        if (end > strlen(entry->text)) /* The text was cut short. */
            return;
        add_pair(entry, key_size, (struct bytes){entry->text + start, end - start},
                 *letter == 'd' || *letter == 'u');
        if (letter[1] == '%' && !strchr(letter, ' '))
            split_pairs(entry, entry->text + end, false);
    }
}
