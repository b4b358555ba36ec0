/*
 * Reads a file into libconfig's tree, and groups of that tree into structs, by tables of settings.
 * It goes on after an error, so that all are reported. For load.c, and for the handlers' checks.
 */
#pragma once

#include <libconfig.h>

#include "config/settings.h"

struct reader {
    const char *path;                        /* Of the file that complaints are about. */
    const char *service_paths[SERVICES_MAX]; /* Of the file that each service is in. */
    struct buffer *problems;
    unsigned errors;
    int shortage; /* A negative errno if memory or descriptors ran out: no fault of the file. */
};

/* Adds "FILE:LINE: key: cause". Line 0 and the key "" are left out. */
void reader_complain(struct reader *reader, unsigned line, const char *key, const char *format, ...)
    __attribute__((format(printf, 4, 5)));

/* Returns whether `result` means that memory or descriptors ran out, and if so records it. */
bool reader_note_shortage(struct reader *reader, int result);

/* Returns whether `tree` now holds the file. */
bool reader_parse_file(struct reader *reader, config_t *tree);

/* As scan_has_setting(), for a file. False if it cannot be read, or could be read only once. */
bool reader_peek(const char *path, const char *key, const char *value);

/* Finds a member of `group`, which may be NULL, and marks it as known. */
config_setting_t *reader_take(config_setting_t *group, const char *key);

/* The line of a member, or failing that of the group. */
unsigned reader_line(const config_setting_t *group, const char *key);

/* Complains of a member of the group, at its line. */
#define reader_complain_of(reader, group, key, ...)                                                \
    reader_complain(reader, reader_line(group, key), key, __VA_ARGS__)

/* Complains if the group lacks that member. */
void reader_require(struct reader *reader, config_setting_t *group, const char *key);

/* The items of a list. Any other value stands for a list of itself. */
unsigned reader_count_items(const config_setting_t *value);
config_setting_t *reader_item(config_setting_t *value, unsigned index);
bool reader_has_only_groups(config_setting_t *value);

/* Fills in one setting, or each of a table, from the group or from its default. */
void reader_read(struct reader *reader, config_setting_t *group, const struct setting *setting,
                 void *base);
void reader_read_table(struct reader *reader, config_setting_t *group, const struct setting *table,
                       void *base);

/* Complains of each member that nobody took. `known` lists what would be right. */
void reader_reject_rest(struct reader *reader, const config_setting_t *group, const char *where,
                        const struct buffer *known);
