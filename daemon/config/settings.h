/*
 * The table of settings, which drives parsing, defaults, error messages and reloads, and the
 * handling of a single value. Inside the config folder only.
 */
#pragma once

#include "config/config.h"

enum setting_type {
    SETTING_TEXT = LULL_TEXT, /* char * */
    SETTING_INTEGER = LULL_INTEGER,
    SETTING_BOOLEAN = LULL_BOOLEAN,
    SETTING_DURATION = LULL_DURATION,
    SETTING_SIZE = LULL_SIZE,
    SETTING_CHOICE,   /* The index into `choices`. */
    SETTING_ADDRESS,  /* struct target */
    SETTING_TARGETS,  /* struct targets */
    SETTING_NETWORKS, /* struct networks */
};

/* What a reload does when the value has changed. */
enum setting_reload { RELOAD_APPLIES, RELOAD_REPLACES_SERVICE, RELOAD_NEEDS_NEW_PROCESS };

struct setting {
    const char *key;
    enum setting_type type;
    enum setting_reload reload;
    size_t offset;
    const char *fallback; /* NULL: a number is CONFIG_UNSET, and anything else is empty. */
    int64_t min, max;     /* For text, of its length. */
    const char *const *choices;
};

/* Each table ends with a NULL key. */
extern const struct setting process_settings[], shutdown_settings[]; /* Of struct config. */
extern const struct setting service_settings[], message_settings[], proxy_settings[];

extern const char *const handler_names[];

/* Stores `text` in the field, or for a list appends it. Returns 0, -EINVAL or -ENOMEM. */
int setting_parse(const struct setting *setting, const char *text, void *base, const char **cause);

/* Says what would be right: "a duration from 0 to 24h, as in ...". */
void setting_describe(const struct setting *setting, struct buffer *out);

bool setting_equals(const struct setting *setting, const void *base, const void *other_base);
void setting_free(const struct setting *setting, void *base);

/* One of a module's own settings, as a setting of struct module_value. */
struct setting setting_of_module(const struct lull_setting *declared);
