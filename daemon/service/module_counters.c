#include "service/module_counters.h"

#include <stdio.h>
#include <stdlib.h>
#include <string.h>

static struct module_counter *_Atomic first;

struct module_counter *module_counters_first(void)
{
    return first;
}

struct module_counter *module_counters_find(const char *service, const char *name)
{
    MODULE_COUNTERS_EACH (counter)
        if (strcmp(counter->name, name) == 0 && strcmp(counter->service, service) == 0)
            return counter;
    return NULL;
}

struct module_counter *module_counters_add(const char *service, const struct lull_counter *declared)
{
    struct module_counter *counter = module_counters_find(service, declared->name);
    if (counter || !(counter = calloc(1, sizeof *counter)))
        return counter;
    snprintf(counter->service, sizeof counter->service, "%s", service);
    snprintf(counter->name, sizeof counter->name, "%s", declared->name);
    counter->help = declared->help;

    struct module_counter *_Atomic *link = &first;
    while (*link && strcmp((*link)->name, counter->name) <= 0)
        link = &(*link)->next;
    counter->next = *link;
    *link = counter;
    return counter;
}
