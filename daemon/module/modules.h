/*
 * The modules, built in and loaded, in the order of their first use. Loading is for one thread at
 * a time; the rest is for any thread. None is ever unloaded: a stuck thread may still be inside it.
 */
#pragma once

#include "service/service.h"

extern const struct lull_module echo_module, spool_module, status_module;

config_module_finder modules_find;

const struct kind *modules_kind(const struct service_config *config);

/* A module's shutdown hooks; with NULL, the process's. */
struct hooks *modules_hooks(const struct lull_module *module);

/*
 * Finalises the modules, last loaded first, and then runs the process's hooks. Services are stopped
 * only if `at_rest`: if none of their code can still be running. If a module calls exit(), calling
 * this again carries on.
 */
void modules_finalise(bool at_rest);
