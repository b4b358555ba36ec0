/*
 * One setting: its description, which drives parsing, defaults, error messages and reloads, and the
 * handling of its value. Every number, boolean and choice is stored as an int64_t. Pure functions.
 */
#pragma once

#include "base/address.h"
#include "lull.h"

enum { CONFIG_UNSET = -1 };

struct texts {
    char **items;
    size_t count;
};

struct targets {
    struct target *items;
    size_t count;
};

struct networks {
    struct network *items;
    size_t count;
};

enum setting_type {
    SETTING_TEXT = LULL_TEXT, /* char * */
    SETTING_INTEGER = LULL_INTEGER,
    SETTING_BOOLEAN = LULL_BOOLEAN,
    SETTING_DURATION = LULL_DURATION,
    SETTING_SIZE = LULL_SIZE,
    SETTING_CHOICE,   /* The index into `choices`. */
    SETTING_ADDRESS,  /* struct target */
    SETTING_TEXTS,    /* struct texts */
    SETTING_TARGETS,  /* struct targets */
    SETTING_NETWORKS, /* struct networks */
};

/* What a reload does when the value has changed. */
enum setting_reload { RELOAD_APPLIES, RELOAD_REPLACES_SERVICE, RELOAD_NEEDS_NEW_PROCESS };

/* A table of settings ends with a NULL key. */
struct setting {
    const char *key;
    enum setting_type type;
    enum setting_reload reload;
    size_t offset;
    const char *fallback; /* NULL: a number is CONFIG_UNSET, and anything else is empty. */
    int64_t min, max;     /* For text, of its length. */
    const char *const *choices;
};

/* For the rows of such tables. */
#define SECOND 1000LL
#define HOUR (3600 * SECOND)
#define DAY (24 * HOUR)
#define MIB (1024LL * 1024)
#define APPLIES RELOAD_APPLIES
#define REPLACES RELOAD_REPLACES_SERVICE
#define NEW_PROCESS RELOAD_NEEDS_NEW_PROCESS

int texts_append(struct texts *texts, const char *text); /* A copy. Returns 0 or -ENOMEM. */
void texts_free(struct texts *texts);

/* Stores `text` in the field, or for a list appends it. Returns 0, -EINVAL or -ENOMEM. */
int setting_parse(const struct setting *setting, const char *text, void *base, const char **cause);

/* Says what would be right: "a duration from 0 to 24h, as in ...". */
void setting_describe(const struct setting *setting, struct buffer *out);

bool setting_equals(const struct setting *setting, const void *base, const void *other_base);
void setting_free(const struct setting *setting, void *base);

static inline bool setting_is_list(const struct setting *setting)
{
    return setting->type == SETTING_TEXTS || setting->type == SETTING_TARGETS ||
           setting->type == SETTING_NETWORKS;
}

bool settings_have_key(const struct setting *table, const char *key);
