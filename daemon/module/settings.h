/*
 * A module's settings: the keys about messages that every module takes, and those that it declares
 * itself. Any thread that holds the service's config.
 */
#pragma once

#include "config/config.h"
#include "protocol/framing.h"

struct module_value {
    char *text;
    int64_t number;
};

struct module_settings {
    struct framing framing;
    int64_t max_output_bytes;
    struct module_value values[]; /* In the order of module_settings_at(). */
};

/* Those that it declares: first its `settings`, and then its `reloadable_settings`. */
size_t module_settings_count(const struct lull_module *module);
const struct lull_setting *module_settings_at(const struct lull_module *module, size_t index);

/* Returns the first declared setting that cannot be used, and says why in `fault`; or NULL. */
const struct lull_setting *module_settings_find_fault(const struct lull_module *module,
                                                      const char **fault);

/* Sets the handler's `settings` and `settings_size`. Returns 0 or -ENOMEM. */
int module_settings_describe(const struct lull_module *module, struct handler *handler);

/* The work of a module's `check`; see struct handler. */
void module_settings_check(const struct lull_module *module, struct reader *reader,
                           struct config_setting_t *group, struct module_settings *settings);

static inline const struct module_settings *module_settings_of(const struct service_config *config)
{
    return config->settings;
}
