/* The drain: the one way in which a lulld that has started ends. docs/drain.md describes it. */
#pragma once

#include "lifecycle/report.h"

/* How long past the deadline each thing is waited for, if it is stuck. */
enum {
    DRAIN_THREADS_MS = 250,
    DRAIN_PREDECESSOR_MS = 360, /* It may be waiting for threads of its own. */
    DRAIN_GIVE_UP_MS = 400,
    DRAIN_LOG_MS = 450,
};

/*
 * Waits for a stop request and carries it out. For the main thread. If a module calls exit() on
 * that thread, calling this again carries on.
 */
void drain_run(void);

/* For a start that failed: lets the modules clean up at once, and logs no report. */
void drain_after_failure(int status);

/* Waits until the report has been made and sent everywhere. Any thread. */
const struct report *drain_await_end(void);

/* For the supervisor: names what is stuck, reports, and ends the process. */
_Noreturn void drain_give_up(void);

/* Ends the process with no more of any module's code; or leaves it to the minder. */
_Noreturn void drain_leave(const struct report *report);
