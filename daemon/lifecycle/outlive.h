/*
 * Staying until the successor has exited, for a process that was told to stop or restart when its
 * upgrade was past the point of no return. upgrade.c says why. Any thread.
 */
#pragma once

#include <stdbool.h>
#include <sys/types.h>

/* Before the drain begins. `reports` says whether the successor will send its final report. */
void outlive_begin(pid_t pid, bool reports);

bool outlive_is_wanted(void);

/* After this process's own drain: waits, and makes the successor's report this one's. */
void outlive_wait(void);
