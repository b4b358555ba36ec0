/* Checks the settings that a module declares, before any config is read by them. Any thread. */
#pragma once

#include "lull.h"

/* Returns the first setting that cannot be used, with what is wrong with it in `fault`; or NULL. */
const struct lull_setting *declared_find_fault(const struct lull_setting *settings,
                                               const char **fault);
