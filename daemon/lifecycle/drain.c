#include "lifecycle/drain.h"

#include <inttypes.h>
#include <unistd.h>

#include "boss/boss.h"
#include "control/control.h"
#include "handover/export.h"
#include "handover/predecessor.h"
#include "handover/reporter.h"
#include "lifecycle/admin_op.h"
#include "lifecycle/outlive.h"
#include "lifecycle/signals.h"
#include "module/modules.h"
#include "process/pid1.h"
#include "process/run_files.h"
#include "process/systemd.h"

enum { LAST_MESSAGES_MS = 200, LAST_LINES_MS = 1000 };

static _Atomic enum { DRAIN_AWAITED, DRAIN_LOOPS, DRAIN_MODULES } stage;
static atomic_bool silent, reported;
static pthread_mutex_t ending_lock = PTHREAD_MUTEX_INITIALIZER;

/* ---- The steps ---- */

/* Reports unready, and serves as usual until the delay is over. */
static struct stop announce(void)
{
    struct stop stop = stop_await_request();
    workers.draining = clock_now_ms() >= stop.start_ms;
    report_begin();
    if (!silent) {
        log_event(LOG_LEVEL_INFO,
                  "stopping cause=%s quiet_period_ms=%" PRId64 " timeout_ms=%" PRId64
                  " delay_ms=%" PRId64,
                  stop.cause, stop.times.quiet_period_ms, stop.times.timeout_ms,
                  stop.times.delay_ms);
        systemd_stopping();
    }
    if (workers.draining)
        return stop;
    stop = stop_await_start();
    workers.draining = true;
    report_end_delay();
    return stop;
}

/* An earlier process that still drains must end by this one's deadline too. */
static void tell_the_predecessor(const struct stop *stop)
{
    struct drain_params drain = drain_params_make(&stop->times, stop->start_ms);
    drain.timeout_ms = clock_span_ms(stop->start_ms, stop->deadline_ms);
    /* A later process's stop keeps its own start, from which its last call is counted. */
    if (stop->limit.start_ms && stop->limit.start_ms + stop->limit.timeout_ms <= stop->deadline_ms)
        drain = stop->limit;
    predecessor_shorten_drain(drain);
}

static void on_shortened(void)
{
    latch_arm(&stop_shortened, on_shortened);
    struct stop stop = stop_get();
    tell_the_predecessor(&stop);
    if (stop.forced)
        group_cut(&workers.group, GROUP_FORCED);
    else if (stop.limit.start_ms)
        workers_shorten_drain(stop.limit);
}

static void tell_the_loops(const struct stop *stop)
{
    uint64_t left_ms = clock_span_ms(clock_now_ms(), stop->deadline_ms);
    uint64_t quiet_ms = stop->handed_over ? 0 : (uint64_t)stop->times.quiet_period_ms;
    workers_stop(drain_params_make(&stop->times, stop->start_ms), MIN(quiet_ms, left_ms), left_ms);
    on_shortened();
}

/*
 * Waits for `timeout_ms`, and until at most `overtime_ms` past the deadline. Both count only time
 * in which the process runs, so that after a pause nothing is given up before it has had its turn.
 */
static bool wait_for(bool (*is_done_by)(uint64_t deadline_ms), uint64_t timeout_ms,
                     uint64_t overtime_ms)
{
    for (uint64_t waited_ms = 0; waited_ms < timeout_ms && stop_overtime_ms() < overtime_ms;
         waited_ms += STOP_TICK_MS)
        if (is_done_by(clock_now_ms() + STOP_TICK_MS))
            return true;
    return is_done_by(0);
}

static bool is_at_rest_by(uint64_t deadline_ms)
{
    return group_wait(&workers.group, deadline_ms) == 0 && offload_wait(deadline_ms) == 0 &&
           !admin_op_wait(deadline_ms);
}

/* Returns whether no module's code is running any more. */
static bool wait_for_threads(void)
{
    if (wait_for(is_at_rest_by, CLOCK_NEVER, DRAIN_THREADS_MS))
        return true;
    bool loops_ended = group_wait(&workers.group, 0) == 0;
    for (size_t i = 0; !loops_ended && i < workers.group.count; i++)
        if (workers.each[i].loop->state != LOOP_TERMINATED)
            report_stuck("worker %zu is in %s", i, workers.each[i].loop->activity);
    size_t offloads = offload_wait(0);
    if (offloads > 0)
        report_stuck("%zu offloaded jobs are still running", offloads);
    const char *admin_op = admin_op_wait(0);
    if (admin_op)
        report_stuck("%s has not finished", admin_op);
    return loops_ended && offloads == 0 && !admin_op;
}

static bool drain_the_loops(void)
{
    struct stop stop = announce();
    stage = DRAIN_LOOPS;

    /* 1. Stop accepting. */
    boss_stop_accepting();

    /* 2. Tell the loops. Each then takes its channels through the next three, in settle.c:
     * 3. Close channels as they settle.
     * 4. Last call.
     * 5. Closing. */
    tell_the_loops(&stop);

    /* 6. Finish, once no channel is left and no task has run for the quiet period; or
     * 7. at the timeout, cut what is left. Both are in loop.c. */
    bool quiet = group_wait_for_ending(&workers.group) == GROUP_QUIET;
    report_set_reason(quiet ? "quiet" : "timeout");
    predecessor_cut();
    boss_close_all();
    bool at_rest = wait_for_threads();
    wait_for(export_wait, LAST_MESSAGES_MS, DRAIN_THREADS_MS); /* One that is leaving is not cut. */
    return at_rest;
}

/* ---- The end ---- */

static void publish_report(const struct report *report)
{
    reporter_finish(report, outlive_is_wanted());
    predecessor_send_report(report);
    if (!outlive_is_wanted())
        report_publish();
    wait_for(log_flush, LAST_LINES_MS, DRAIN_LOG_MS);
    reporter_send_lost_lines(log_count_unwritten_lines());

    outlive_wait();
    report_publish();
    uint64_t overtime_ms = outlive_is_wanted() ? CLOCK_NEVER : DRAIN_LOG_MS;
    wait_for(control_wait, LAST_MESSAGES_MS, overtime_ms);
    wait_for(systemd_flush, LAST_MESSAGES_MS, overtime_ms);
}

static void report_once(void)
{
    pthread_mutex_lock(&ending_lock);
    if (!atomic_exchange(&reported, true)) {
        struct stop stop = stop_get();
        run_files_remove();
        const struct report *report = report_make(&stop);
        log_finish(silent ? NULL : report->line);
        publish_report(report);
    }
    pthread_mutex_unlock(&ending_lock);
}

void drain_run(void)
{
    static bool at_rest = true;
    if (stage == DRAIN_AWAITED && workers.running)
        at_rest = drain_the_loops();
    stage = DRAIN_MODULES;
    modules_finalise(at_rest);
    wait_for(predecessor_wait, CLOCK_NEVER, DRAIN_PREDECESSOR_MS);
    pid_t predecessor = predecessor_draining();
    if (predecessor)
        report_stuck("the previous process, %d, has not finished", predecessor);
    report_once();
}

void drain_after_failure(int status)
{
    silent = true;
    report_give_status(status);
    stop_after_failure();
    drain_run();
}

const struct report *drain_await_end(void)
{
    const struct report *report = report_wait(CLOCK_NEVER);
    report_once(); /* Waits for the thread that is in it. */
    return report;
}

void drain_give_up(void)
{
    const char *admin_op = admin_op_wait(0);
    if (!reported && stage == DRAIN_MODULES)
        report_stuck("a module's on_stop or a shutdown hook has not returned");
    else if (!reported)
        report_stuck("%s has not finished", admin_op ? admin_op : "the drain");
    report_once();
    drain_leave(report_wait(0));
}

void drain_leave(const struct report *report)
{
    if (!pid1_daemon())
        _exit(report->status);
    signals_close();
    pid1_exec();
}
