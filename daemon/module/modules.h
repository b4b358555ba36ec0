/*
 * The modules, built in and loaded, in the order of their first use. Adding one is for one thread
 * at a time; the rest is for any thread. None is ever unloaded: a stuck thread may still be inside
 * it.
 */
#pragma once

#include "config/handler.h"
#include "loop/hooks.h"

extern struct hooks modules_process_hooks;

/* What lull_stop() does. Set it before any module is loaded. */
extern void (*modules_on_stop_request)(void);

/*
 * Each returns the module's handler, the same one every time; or NULL, and says why. A built-in
 * module that takes none of the usual keys gives its own `settings` and `check` in `base`,
 * and may give `channel_ops` there too.
 */
const struct handler *modules_add(const struct lull_module *definition, const struct handler *base,
                                  char *cause, size_t cause_size);
const struct handler *modules_load(const char *path, char *cause, size_t cause_size);

/*
 * Finalises the modules, last loaded first, and then runs the process's hooks. Services are stopped
 * only if `at_rest`: if none of their code can still be running. If a module calls exit(), calling
 * this again carries on.
 */
void modules_finalise(bool at_rest);
