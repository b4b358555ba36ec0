#include "base/log_line.h"

#include <stdio.h>
#include <string.h>
#include <time.h>

enum {
    REPLACEMENT_CHARACTER = 0xfffd,
    /* How far a line of JSON may have grown when it gives up on more of its fields or its text. */
    FIELDS_END = PIPE_BUF / 2,
    MESSAGE_END = PIPE_BUF - sizeof "\\ud800\\udc00\"}\n",
};

struct line {
    char *text;
    size_t size;
};

__attribute__((format(printf, 2, 3))) static void put(struct line *line, const char *format, ...)
{
    va_list arguments;
    va_start(arguments, format);
    line->size += (size_t)vsprintf(line->text + line->size, format, arguments);
    va_end(arguments);
}

static const char *name_of(enum log_level level)
{
    return level == LOG_LEVEL_ERROR ? "error" : level == LOG_LEVEL_WARNING ? "warning" : "info";
}

static bool is_printable(uint32_t character)
{
    return character >= ' ' && character <= '~';
}

static void put_text(struct line *line, const char *text)
{
    for (; *text; text++) {
        if (is_printable((unsigned char)*text))
            line->text[line->size++] = *text;
        else
            put(line, "\\x%02x", (unsigned char)*text);
    }
}

/* Takes one character of UTF-8, or else one byte, which stands for the replacement character. */
static uint32_t take_character(const char **at, const char *end)
{
    static const uint32_t smallest[] = {0, 0x80, 0x800, 0x10000};
    uint32_t first = (unsigned char)*(*at)++;
    if (first < 0x80)
        return first;
    int more = first >= 0xf0 ? 3 : first >= 0xe0 ? 2 : 1;
    if (first < 0xc0 || first > 0xf4 || end - *at < more)
        return REPLACEMENT_CHARACTER;

    uint32_t character = first & (0x3fU >> more);
    for (int i = 0; i < more; i++) {
        if (((*at)[i] & 0xc0) != 0x80)
            return REPLACEMENT_CHARACTER;
        character = character << 6 | ((*at)[i] & 0x3f);
    }
    bool is_surrogate = character >= 0xd800 && character <= 0xdfff;
    if (character < smallest[more] || character > 0x10ffff || is_surrogate)
        return REPLACEMENT_CHARACTER;
    *at += more;
    return character;
}

/* Cuts the string short once the line has `line_end` bytes. */
static void put_string(struct line *line, struct bytes text, size_t line_end)
{
    put(line, "\"");
    for (const char *at = text.data, *end = at + text.size; at < end && line->size < line_end;) {
        uint32_t character = take_character(&at, end);
        if (character == '"' || character == '\\')
            put(line, "\\%c", (char)character);
        else if (is_printable(character))
            line->text[line->size++] = (char)character;
        else if (character <= 0xffff)
            put(line, "\\u%04x", character);
        else
            put(line, "\\u%04x\\u%04x", 0xd800 + ((character - 0x10000) >> 10),
                0xdc00 + (character & 0x3ff));
    }
    put(line, "\"");
}

static void put_field(struct line *line, const struct log_field *field)
{
    if (line->size >= FIELDS_END)
        return;
    put(line, ",\"%.*s\":", (int)field->key.size, field->key.data);
    if (field->is_number)
        put(line, "%.*s", (int)field->value.size, field->value.data);
    else
        put_string(line, field->value, FIELDS_END);
}

static void put_time(struct line *line)
{
    struct timespec now;
    struct tm parts;
    clock_gettime(CLOCK_REALTIME, &now);
    gmtime_r(&now.tv_sec, &parts);
    line->size += strftime(line->text + line->size, PIPE_BUF - line->size, "%FT%T", &parts);
    put(line, ".%03ldZ", now.tv_nsec / 1000000);
}

static void put_json(struct line *line, const struct log_entry *entry)
{
    put(line, "{\"time\":\"");
    put_time(line);
    put(line, "\",\"level\":\"%s\"", name_of(entry->level));
    if (entry->event.size > 0) {
        put(line, ",\"event\":");
        put_string(line, entry->event, FIELDS_END);
    }
    for (size_t i = 0; i < entry->field_count; i++)
        put_field(line, &entry->fields[i]);
    put(line, ",\"message\":");
    put_string(line, (struct bytes){entry->text, strlen(entry->text)}, MESSAGE_END);
    put(line, "}");
}

size_t log_line_compose(const struct log_entry *entry, enum log_format format, bool to_journal,
                        char text[PIPE_BUF])
{
    struct line line = {text, 0};
    if (to_journal)
        put(&line, "<%d>", (int)entry->level);
    else if (format == LOG_FORMAT_TEXT && !entry->unlabelled && entry->level != LOG_LEVEL_INFO)
        put(&line, "%s: ", name_of(entry->level));

    if (format == LOG_FORMAT_JSON)
        put_json(&line, entry);
    else
        put_text(&line, entry->text);
    text[line.size++] = '\n';
    return line.size;
}
