/*
 * Shutdown hooks. Any thread. A hook belongs to one level (a loop, a module or the process) and
 * runs at most once, last added first.
 */
#pragma once

#include <stdbool.h>
#include <stdint.h>

#include "base/list.h"

struct hooks {
    struct list entries;
    bool sealed;
};

void hooks_init(struct hooks *hooks);

/*
 * Returns an id above 0, or a negative errno: -ESHUTDOWN from inside any hook, and once this level
 * has begun to run. `owner` is any tag, for hooks_run_owned().
 */
int64_t hooks_add(struct hooks *hooks, const void *owner, void (*fn)(void *), void *arg);

/* Returns 0, -ENOENT, or -ESHUTDOWN as hooks_add() does. */
int hooks_remove(int64_t id);

/* Runs the level's hooks. If one calls exit(), calling this again carries on with the next. */
void hooks_run(struct hooks *hooks);

/* Runs one owner's hooks now, and leaves the level open for the others. */
void hooks_run_owned(struct hooks *hooks, const void *owner);

/* The hooks of every level that have not run to their end. */
uint64_t hooks_unfinished(void);

/* The hook that this thread is in, if any, is over: it has returned, or has called exit(). */
void hooks_end_current(void);
