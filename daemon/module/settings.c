#include "module/settings.h"

#include <errno.h>
#include <stdlib.h>
#include <string.h>

#include "base/list.h"
#include "config/reader.h"

#define OWN(field) offsetof(struct module_settings, field)

static const char *const framings[] = {"none", "line", "length", "octet_count", "syslog", NULL};
static const char *const byte_orders[] = {"big", "little", NULL};

/* clang-format off */
static const struct setting message_settings[] = {
    {"framing", SETTING_CHOICE, REPLACES, OWN(framing.type), NULL, 0, 0, framings},
    {"length_bytes", SETTING_INTEGER, REPLACES, OWN(framing.length_bytes), "4", 1, 4, NULL},
    {"byte_order", SETTING_CHOICE, REPLACES, OWN(framing.byte_order), "big", 0, 0, byte_orders},
    {"max_message", SETTING_SIZE, APPLIES, OWN(framing.max_message_bytes), "1MiB", 1, 1024 * MIB, NULL},
    {"max_output", SETTING_SIZE, APPLIES, OWN(max_output_bytes), "64MiB", MIB, 1024 * MIB, NULL},
    {0},
};
/* clang-format on */

static size_t count_table(const struct lull_setting *table)
{
    size_t count = 0;
    while (table && table[count].key)
        count++;
    return count;
}

size_t module_settings_count(const struct lull_module *module)
{
    return count_table(module->settings) + count_table(module->reloadable_settings);
}

const struct lull_setting *module_settings_at(const struct lull_module *module, size_t index)
{
    size_t fixed = count_table(module->settings);
    return index < fixed ? &module->settings[index] : &module->reloadable_settings[index - fixed];
}

/* A declared setting, as a setting of struct module_value. */
static struct setting setting_of_module(const struct lull_setting *declared)
{
    struct setting setting = {.key = declared->key,
                              .type = (enum setting_type)declared->type,
                              .offset = offsetof(struct module_value, number),
                              .fallback = declared->fallback,
                              .min = declared->min,
                              .max = declared->min || declared->max ? declared->max : INT64_MAX};
    if (declared->type == LULL_TEXT) {
        setting.offset = offsetof(struct module_value, text);
        setting.min = declared->fallback ? 0 : 1;
        setting.max = 65535;
    }
    return setting;
}

static bool has_bad_fallback(const struct lull_setting *declared)
{
    if (!declared->fallback)
        return false;
    struct setting setting = setting_of_module(declared);
    struct module_value value = {0};
    const char *cause;
    int result = setting_parse(&setting, declared->fallback, &value, &cause);
    setting_free(&setting, &value);
    return result == -EINVAL;
}

static const char *fault_of(const struct lull_module *module, size_t index)
{
    const struct lull_setting *declared = module_settings_at(module, index);
    if (settings_have_key(service_settings, declared->key) ||
        settings_have_key(message_settings, declared->key))
        return "has the key of one of lulld's own";
    for (size_t earlier = 0; earlier < index; earlier++)
        if (strcmp(module_settings_at(module, earlier)->key, declared->key) == 0)
            return "is declared twice";
    if (declared->type < LULL_TEXT || declared->type > LULL_SIZE)
        return "has a type that this lulld does not know";
    if (declared->min > declared->max)
        return "has a min above its max";
    if (has_bad_fallback(declared))
        return "has a fallback that does not fit its type or its range";
    return NULL;
}

const struct lull_setting *module_settings_find_fault(const struct lull_module *module,
                                                      const char **fault)
{
    for (size_t i = 0, count = module_settings_count(module); i < count; i++)
        if ((*fault = fault_of(module, i)))
            return module_settings_at(module, i);
    return NULL;
}

int module_settings_describe(const struct lull_module *module, struct handler *handler)
{
    size_t common = COUNT_OF(message_settings) - 1, count = module_settings_count(module);
    struct setting *table = calloc(common + count + 1, sizeof *table);
    if (!table)
        return -ENOMEM;
    memcpy(table, message_settings, common * sizeof *table);
    for (size_t i = 0; i < count; i++) {
        table[common + i] = setting_of_module(module_settings_at(module, i));
        table[common + i].reload = i < count_table(module->settings) ? REPLACES : APPLIES;
        table[common + i].offset += OWN(values) + i * sizeof(struct module_value);
    }
    handler->settings = table;
    handler->settings_size = OWN(values) + count * sizeof(struct module_value);
    return 0;
}

void module_settings_check(const struct lull_module *module, struct reader *reader,
                           config_setting_t *group, struct module_settings *settings)
{
    struct framing *framing = &settings->framing;
    bool needs_framing = module->flags & LULL_FRAMED;
    enum framing_type usual = needs_framing ? FRAMING_LINE : FRAMING_NONE;
    if (!reader_take(group, "framing"))
        framing->type = module->on_frame ? FRAMING_OWN : usual;
    else if (module->on_frame)
        reader_complain_of(reader, group, "framing", "%s has its own: leave this out",
                           module->name);
    else if (framing->type == FRAMING_NONE && needs_framing)
        reader_complain_of(
            reader, group, "framing",
            "%s needs whole messages: use \"line\", \"length\", \"octet_count\" or \"syslog\"",
            module->name);
    if (framing->length_bytes == 3)
        reader_complain_of(reader, group, "length_bytes", "must be 1, 2 or 4");

    static const char *const length_keys[] = {"length_bytes", "byte_order", NULL};
    for (const char *const *key = length_keys; *key; key++)
        if (reader_take(group, *key) && framing->type != FRAMING_LENGTH &&
            framing->type != CONFIG_UNSET)
            reader_complain_of(reader, group, *key, "has a meaning only with framing = \"length\"");

    for (size_t i = 0, count = module_settings_count(module); i < count; i++)
        if (!module_settings_at(module, i)->fallback)
            reader_require(reader, group, module_settings_at(module, i)->key);
}
