#include "config/reader.h"

#include <errno.h>
#include <fcntl.h>
#include <stdio.h>
#include <string.h>
#include <sys/stat.h>
#include <unistd.h>

#include "config/scan.h"

enum { FILE_BYTES_MAX = 1024 * 1024, ERRORS_SHOWN_MAX = 100 };

#define BYTE_ORDER_MARK "\xef\xbb\xbf"

void reader_complain(struct reader *reader, unsigned line, const char *key, const char *format, ...)
{
    if (++reader->errors == ERRORS_SHOWN_MAX + 1)
        buffer_printf(reader->problems, "%s:%u: only the first %d errors are shown\n", reader->path,
                      line, ERRORS_SHOWN_MAX);
    if (reader->errors > ERRORS_SHOWN_MAX)
        return;

    char cause[900];
    va_list arguments;
    va_start(arguments, format);
    vsnprintf(cause, sizeof cause, format, arguments);
    va_end(arguments);
    for (char *at = cause; *at; at++)
        if ((unsigned char)*at < ' ') /* A value that is quoted back must not break the line. */
            *at = '?';

    buffer_printf(reader->problems, line ? "%s:%u: " : "%s: ", reader->path, line);
    buffer_printf(reader->problems, "%s%s%s\n", key, *key ? ": " : "", cause);
}

static void on_scan_complaint(void *reader, unsigned line, const char *key, const char *cause)
{
    reader_complain(reader, line, key, "%s", cause);
}

static int read_text(const char *path, struct buffer *text)
{
    int fd = open(path, O_RDONLY | O_CLOEXEC | O_NOCTTY);
    if (fd < 0)
        return -errno;
    int result = buffer_read_file(text, fd, FILE_BYTES_MAX);
    close(fd);
    if (result == 0) /* libconfig 1.5 needs a last comment to end with a newline. */
        result = buffer_append(text, "\n", sizeof "\n");
    if (result == 0 && strncmp(buffer_data(text), BYTE_ORDER_MARK, strlen(BYTE_ORDER_MARK)) == 0)
        buffer_consume(text, strlen(BYTE_ORDER_MARK));
    return result;
}

/* libconfig names only a line, so show what stands on it. */
static void complain_of_syntax(struct reader *reader, const config_t *tree, const char *text)
{
    int line = config_error_line(tree);
    for (int i = 1; i < line && strchr(text, '\n'); i++)
        text = strchr(text, '\n') + 1;
    text += strspn(text, " \t");
    if (*text)
        reader_complain(reader, (unsigned)line, "", "%s at: %.*s", config_error_text(tree),
                        (int)strcspn(text, "\r\n"), text);
    else
        reader_complain(reader, (unsigned)line, "", "%s at the end: is a } or ) missing?",
                        config_error_text(tree));
}

bool reader_note_shortage(struct reader *reader, int result)
{
    bool is_shortage = result == -ENOMEM || result == -EMFILE || result == -ENFILE;
    if (is_shortage)
        reader->shortage = result;
    return is_shortage;
}

bool reader_parse_file(struct reader *reader, config_t *tree)
{
    struct buffer text = {0}, portable = {0};
    unsigned errors = reader->errors;
    int result = read_text(reader->path, &text);
    if (result == 0)
        result = scan_config(buffer_data(&text), buffer_size(&text) - 1, &portable,
                             on_scan_complaint, reader);
    if (result == -EFBIG)
        reader_complain(reader, 0, "", "too large: a config file can have at most 1 MiB");
    else if (result < 0 && !reader_note_shortage(reader, result))
        reader_complain(reader, 0, "", "cannot read the config: %s", strerror(-result));

    if (result == 0 && reader->errors == errors &&
        !config_read_string(tree, buffer_data(&portable)))
        complain_of_syntax(reader, tree, buffer_data(&text));
    buffer_free(&portable);
    buffer_free(&text);
    return result == 0 && reader->errors == errors;
}

bool reader_peek(const char *path, const char *key, const char *value)
{
    struct stat status;
    struct buffer text = {0};
    bool found = stat(path, &status) == 0 && S_ISREG(status.st_mode) &&
                 read_text(path, &text) == 0 &&
                 scan_has_setting(buffer_data(&text), buffer_size(&text) - 1, key, value);
    buffer_free(&text);
    return found;
}

config_setting_t *reader_take(config_setting_t *group, const char *key)
{
    config_setting_t *member = group ? config_setting_get_member(group, key) : NULL;
    if (member)
        config_setting_set_hook(member, member);
    return member;
}

unsigned reader_line(const config_setting_t *group, const char *key)
{
    const config_setting_t *member = group ? config_setting_get_member(group, key) : NULL;
    unsigned line = member || group ? config_setting_source_line(member ? member : group) : 0;
    return line ? line : 1;
}

void reader_require(struct reader *reader, config_setting_t *group, const char *key)
{
    if (!reader_take(group, key))
        reader_complain_of(reader, group, key, "missing: this service needs it");
}

static bool has_items(const config_setting_t *value)
{
    return config_setting_is_array(value) || config_setting_is_list(value);
}

unsigned reader_count_items(const config_setting_t *value)
{
    return has_items(value) ? (unsigned)config_setting_length(value) : 1;
}

config_setting_t *reader_item(config_setting_t *value, unsigned index)
{
    return has_items(value) ? config_setting_get_elem(value, index) : value;
}

bool reader_has_only_groups(config_setting_t *value)
{
    for (unsigned i = 0; i < reader_count_items(value); i++)
        if (!config_setting_is_group(reader_item(value, i)))
            return false;
    return true;
}

/* A scalar as text, if its type can be right for the setting; otherwise NULL. */
static const char *scalar_text(const config_setting_t *value, enum setting_type type, char *room,
                               size_t room_size)
{
    bool is_number = type == SETTING_INTEGER || type == SETTING_DURATION || type == SETTING_SIZE ||
                     type == SETTING_MODE;
    switch (config_setting_type(value)) {
    case CONFIG_TYPE_STRING:
        return config_setting_get_string(value);
    case CONFIG_TYPE_BOOL:
        if (type != SETTING_BOOLEAN && type != SETTING_CHOICE)
            return NULL;
        return config_setting_get_bool(value) ? "true" : "false";
    case CONFIG_TYPE_INT:
    case CONFIG_TYPE_INT64:
        snprintf(room, room_size, "%lld", config_setting_get_int64(value));
        return is_number || type == SETTING_BOOLEAN ? room : NULL;
    case CONFIG_TYPE_FLOAT:
        snprintf(room, room_size, "%.15g", config_setting_get_float(value));
        return type == SETTING_DURATION ? room : NULL;
    default:
        return NULL;
    }
}

static void complain_of_value(struct reader *reader, unsigned line, const struct setting *setting,
                              const char *text)
{
    struct buffer right = {0};
    setting_describe(setting, &right);
    reader_complain(reader, line, setting->key, "must be %.*s%s%.100s%s", (int)buffer_size(&right),
                    buffer_data(&right), text ? ", not \"" : "", text ? text : "",
                    text ? "\"" : "");
    buffer_free(&right);
}

static void store(struct reader *reader, unsigned line, const struct setting *setting,
                  const char *text, void *base)
{
    const char *cause = NULL;
    int result = text ? setting_parse(setting, text, base, &cause) : -EINVAL;
    if (result == -ENOMEM)
        reader->shortage = -ENOMEM;
    else if (cause)
        reader_complain(reader, line, setting->key, "\"%.300s\": %s", text, cause);
    else if (result < 0)
        complain_of_value(reader, line, setting, text);
}

void reader_read(struct reader *reader, config_setting_t *group, const struct setting *setting,
                 void *base)
{
    config_setting_t *value = reader_take(group, setting->key);
    unsigned line = reader_line(group, setting->key); /* A list element's own line may be wrong. */
    bool is_list = setting_is_list(setting);
    char room[32];

    if (!is_list && setting->type != SETTING_TEXT)
        *(int64_t *)(void *)((char *)base + setting->offset) = CONFIG_UNSET;

    if (!value) {
        if (setting->fallback)
            store(reader, line, setting, setting->fallback, base);
    } else if (!is_list) {
        store(reader, line, setting, scalar_text(value, setting->type, room, sizeof room), base);
    } else if (reader_count_items(value) < setting->min ||
               reader_count_items(value) > setting->max) {
        complain_of_value(reader, line, setting, NULL);
    } else {
        for (unsigned i = 0; i < reader_count_items(value); i++)
            store(reader, line, setting, config_setting_get_string(reader_item(value, i)), base);
    }
}

void reader_read_table(struct reader *reader, config_setting_t *group, const struct setting *table,
                       void *base)
{
    for (; table->key; table++)
        reader_read(reader, group, table, base);
}

void reader_reject_rest(struct reader *reader, const config_setting_t *group, const char *where,
                        const struct buffer *known)
{
    for (int i = 0; group && i < config_setting_length(group); i++) {
        const config_setting_t *member = config_setting_get_elem(group, (unsigned)i);
        if (!config_setting_get_hook(member))
            reader_complain(reader, config_setting_source_line(member), config_setting_name(member),
                            "unknown key %s; the keys are%.*s", where, (int)buffer_size(known),
                            buffer_data(known));
    }
}
