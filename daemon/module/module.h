/* A module that is in use, as a handler. It never changes, but for its hooks. Any thread. */
#pragma once

#include "config/config.h"
#include "loop/hooks.h"

struct module {
    struct handler handler;
    /* A copy of what it defines, with zeroes for whatever its version of lull.h lacks. */
    struct lull_module api;
    const struct lull_module *definition;
    size_t counter_count;
    struct hooks hooks;
    struct module *earlier;
};

/* Only for a handler that is a module. */
static inline struct module *module_of_handler(const struct handler *handler)
{
    return CONTAINER_OF(handler, struct module, handler);
}

static inline const struct lull_module *module_api(const struct service_config *config)
{
    return &module_of_handler(config->handler)->api;
}

/* Makes an optional callback. */
#define MODULE_CALL(api, callback, ...) ((api)->callback ? (api)->callback(__VA_ARGS__) : (void)0)
