#include "lifecycle/outlive.h"

#include <poll.h>
#include <signal.h>

#include "base/clock.h"
#include "handover/reporter.h"
#include "handover/successor.h"
#include "lifecycle/report.h"
#include "lifecycle/signals.h"

enum { CUT_TIMEOUT_MS = 450 };

static _Atomic pid_t successor;
static atomic_bool successor_reports;

void outlive_begin(pid_t pid, bool reports)
{
    successor_reports = reports;
    successor = pid;
}

bool outlive_is_wanted(void)
{
    return successor != 0;
}

/* The successor keeps its own deadline, unless the request here was for a certain one. */
static bool is_overdue(void)
{
    signals_handle_pending(); /* This may be the supervisor's thread. */
    struct stop stop = stop_get();
    return stop.forced || (stop.has_own_timeout && clock_now_ms() >= stop.deadline_ms);
}

/* Returns false if it had to be cut, and still did not exit in time. */
static bool wait_for_exit(void)
{
    for (uint64_t overdue_ms = 0; overdue_ms < CUT_TIMEOUT_MS;) {
        if (successor_exits_within(successor, 0, -1))
            return true;
        if (is_overdue()) {
            if (overdue_ms == 0)
                kill(successor, SIGQUIT);
            overdue_ms += STOP_TICK_MS;
        }
        poll(NULL, 0, STOP_TICK_MS);
    }
    return false;
}

void outlive_wait(void)
{
    if (!successor)
        return;
    if (!wait_for_exit())
        report_adopt(NULL);
    else if (successor_reports)
        report_adopt(reporter_successors_report());
}
