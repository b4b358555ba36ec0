#include "lifecycle/shutdown.h"

#include <inttypes.h>
#include <unistd.h>

#include "handover/predecessor.h"
#include "handover/reporter.h"
#include "lifecycle/admin_op.h"
#include "lifecycle/drain.h"
#include "lifecycle/outlive.h"
#include "lifecycle/signals.h"
#include "module/modules.h"
#include "process/pid1.h"
#include "process/run_files.h"
#include "process/systemd.h"

enum { LAST_MESSAGES_MS = 200, LAST_LINES_MS = 1000 };

static _Atomic enum { STAGE_WAITING, STAGE_DRAINING, STAGE_FINALISING } stage;
static atomic_bool silent, reported;
static pthread_mutex_t ending_lock = PTHREAD_MUTEX_INITIALIZER;
static bool (*_Atomic wait_for_replies)(uint64_t deadline_ms);

void shutdown_set_reply_wait(bool (*wait)(uint64_t deadline_ms))
{
    wait_for_replies = wait;
}

/* Waits for a request, announces it, and then waits out the delay, while clients are served. */
static struct stop wait_until_drain(void)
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

static void publish_report(const struct report *report)
{
    reporter_finish(report, outlive_is_wanted());
    predecessor_send_report(report);
    if (!outlive_is_wanted())
        report_publish();
    stop_wait_for(log_flush, LAST_LINES_MS, OVERTIME_LOG_MS);
    reporter_send_lost_lines(log_count_unwritten_lines());

    outlive_wait();
    report_publish();
    uint64_t overtime_ms = outlive_is_wanted() ? CLOCK_NEVER : OVERTIME_LOG_MS;
    if (wait_for_replies)
        stop_wait_for(wait_for_replies, LAST_MESSAGES_MS, overtime_ms);
    stop_wait_for(systemd_flush, LAST_MESSAGES_MS, overtime_ms);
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

void shutdown_run(void)
{
    static bool at_rest = true;
    if (stage == STAGE_WAITING && workers.running) {
        struct stop stop = wait_until_drain();
        stage = STAGE_DRAINING;
        at_rest = drain_run(&stop);
    }
    stage = STAGE_FINALISING;
    modules_finalise(at_rest);
    stop_wait_for(predecessor_wait, CLOCK_NEVER, OVERTIME_PREDECESSOR_MS);
    pid_t predecessor = predecessor_draining();
    if (predecessor)
        report_stuck("the previous process, %d, has not finished", predecessor);
    report_once();
}

void shutdown_after_failure(int status)
{
    silent = true;
    report_give_status(status);
    stop_after_failure();
    shutdown_run();
}

const struct report *shutdown_await_end(void)
{
    const struct report *report = report_wait(CLOCK_NEVER);
    report_once(); /* Waits for the thread that is in it. */
    return report;
}

void shutdown_give_up(void)
{
    const char *admin_op = admin_op_wait(0);
    if (!reported && stage == STAGE_FINALISING)
        report_stuck("a module's on_stop or a shutdown hook has not returned");
    else if (!reported)
        report_stuck("%s has not finished", admin_op ? admin_op : "the drain");
    report_once();
    shutdown_exit(report_wait(0));
}

void shutdown_exit(const struct report *report)
{
    if (!pid1_daemon())
        _exit(report->status);
    signals_close();
    pid1_exec();
}
