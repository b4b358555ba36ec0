/*
 * The one way in which a lulld that has started ends: it waits for a stop request (stop.h), runs
 * the drain (drain.h), finalises the modules, and makes the report (report.h).
 */
#pragma once

#include "lifecycle/report.h"

/* Does all that. For the main thread. If a module calls exit() on it, calling again carries on. */
void shutdown_run(void);
/* For a start that failed: lets the modules clean up at once, and logs no report. */
void shutdown_after_failure(int status);

/* Sets the function that waits, before the exit, until `lullctl` has been sent the report. */
void shutdown_set_reply_wait(bool (*wait)(uint64_t deadline_ms));
/* Waits until the report has been made and sent everywhere. Any thread. */
const struct report *shutdown_await_end(void);

/* For the supervisor: names what is stuck, reports, and ends the process. */
_Noreturn void shutdown_give_up(void);
/* Runs no more of any module's code: ends the process, or keeps it as a parent (process/pid1.h). */
_Noreturn void shutdown_exit(const struct report *report);
