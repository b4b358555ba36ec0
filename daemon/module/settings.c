#include "module/settings.h"

#include <errno.h>
#include <string.h>

#include "config/settings.h"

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

static const char *fault_of(const struct lull_setting *declared, const struct lull_setting *first)
{
    if (config_is_service_key(declared->key))
        return "has the key of one of lulld's own";
    for (const struct lull_setting *earlier = first; earlier < declared; earlier++)
        if (strcmp(earlier->key, declared->key) == 0)
            return "is declared twice";
    if (declared->type < LULL_TEXT || declared->type > LULL_SIZE)
        return "has a type that this lulld does not know";
    if (declared->min > declared->max)
        return "has a min above its max";
    if (has_bad_fallback(declared))
        return "has a fallback that does not fit its type or its range";
    return NULL;
}

const struct lull_setting *declared_find_fault(const struct lull_setting *settings,
                                               const char **fault)
{
    for (const struct lull_setting *declared = settings; declared && declared->key; declared++)
        if ((*fault = fault_of(declared, settings)))
            return declared;
    return NULL;
}
