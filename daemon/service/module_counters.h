/*
 * The counters that modules declare, by service name and counter name. Any thread. They are never
 * freed, since a module may count for as long as the process runs.
 */
#pragma once

#include <stdatomic.h>
#include <stdint.h>

#include "config/settings.h"

enum { MODULE_COUNTER_NAME_SIZE = 64 };

struct module_counter {
    _Atomic uint64_t value;
    struct module_counter *_Atomic next; /* In the order of their names. */
    char service[SERVICE_NAME_SIZE], name[MODULE_COUNTER_NAME_SIZE];
    const char *help;
    uint64_t visited, confirmed; /* For a hand-over, as in stats.h. */
};

struct module_counter *module_counters_first(void);
/* NOLINTBEGIN(bugprone-macro-parentheses): `at` is a name to declare. */
#define MODULE_COUNTERS_EACH(at)                                                                   \
    for (struct module_counter *at = module_counters_first(); at; at = at->next)
/* NOLINTEND(bugprone-macro-parentheses) */

/* NULL if there is none. */
struct module_counter *module_counters_find(const char *service, const char *name);

/* Adds it unless it is there; NULL if memory is short. For the thread that may change services. */
struct module_counter *module_counters_add(const char *service,
                                           const struct lull_counter *declared);
