#include "lifecycle/drain.h"

#include <inttypes.h>
#include <unistd.h>

#include "boss/boss.h"
#include "control/control.h"
#include "handlers/modules.h"
#include "handover/courier.h"
#include "handover/inbox.h"
#include "lifecycle/errand.h"
#include "lifecycle/minder.h"
#include "lifecycle/run_files.h"
#include "lifecycle/signals.h"
#include "lifecycle/systemd.h"

enum { LAST_WORDS_MS = 200, LAST_LINES_MS = 1000 };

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
    report_begin(); /* Again: what happened during the delay is no part of the drain. */
    return stop;
}

static void stop_accepting(void)
{
    boss_stop_accepting();
    inbox_shut(0);
}

static void on_forced(void)
{
    group_cut(&workers.group, GROUP_FORCED);
}

static void tell_the_loops(const struct stop *stop)
{
    uint64_t left_ms = clock_span_ms(clock_now_ms(), stop->deadline_ms);
    uint64_t quiet_ms = stop->handed_over ? 0 : (uint64_t)stop->times.quiet_period_ms;
    workers_stop(drain_order_now(&stop->times, stop->start_ms), MIN(quiet_ms, left_ms), left_ms);
    latch_arm(&stop_forced, on_forced);
    if (stop_facts().forced)
        on_forced();
}

/* Returns whether no module's code is running any more. */
static bool wait_for_threads(void)
{
    uint64_t until_ms = stop_facts().deadline_ms + DRAIN_THREADS_MS;
    bool loops_ended = group_wait(&workers.group, until_ms) == 0;
    for (size_t i = 0; !loops_ended && i < workers.group.count; i++)
        if (workers.each[i].loop->state != LOOP_TERMINATED)
            report_stuck("worker %zu is in %s", i, workers.each[i].loop->activity);
    size_t offloads = offload_wait(until_ms);
    if (offloads > 0)
        report_stuck("%zu offloaded jobs are still running", offloads);
    const char *errand = errand_wait(until_ms);
    if (errand)
        report_stuck("%s has not finished", errand);
    return loops_ended && offloads == 0 && !errand;
}

static bool drain_the_loops(void)
{
    struct stop stop = announce();
    stage = DRAIN_LOOPS;

    /* 1. Stop accepting. */
    stop_accepting();

    /* 2. Tell the loops. Each then takes its channels through the next three, in settle.c:
     * 3. Close channels as they settle.
     * 4. Last call.
     * 5. Closing. */
    tell_the_loops(&stop);

    /* 6. Finish, once no channel is left and no task has run for the quiet period; or
     * 7. at the timeout, cut what is left. Both are in loop.c. */
    bool quiet = group_wait_for_ending(&workers.group) == GROUP_QUIET;
    report_set_reason(quiet ? "quiet" : "timeout");
    boss_close_all();
    return wait_for_threads();
}

/* ---- The end ---- */

static void report_once(void)
{
    pthread_mutex_lock(&ending_lock);
    if (!atomic_exchange(&reported, true)) {
        struct stop stop = stop_facts();
        uint64_t now_ms = clock_now_ms(), last_ms = stop.deadline_ms + DRAIN_LOG_MS;
        run_files_remove();
        const struct report *report = report_make(&stop);
        log_finish(silent ? NULL : report->line, 0);
        report_publish();
        control_wait(MIN(now_ms + LAST_WORDS_MS, last_ms));
        systemd_flush(MIN(now_ms + LAST_WORDS_MS, last_ms));
        log_finish(NULL, MIN(now_ms + LAST_LINES_MS, last_ms));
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
    courier_finish();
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
    const char *errand = errand_wait(0);
    if (!reported && stage == DRAIN_MODULES)
        report_stuck("a module's on_stop or a shutdown hook has not returned");
    else if (!reported)
        report_stuck("%s has not finished", errand ? errand : "the drain");
    report_once();
    drain_leave(report_wait(0));
}

void drain_leave(const struct report *report)
{
    if (!minder_ward())
        _exit(report->status);
    signals_close();
    minder_take_over();
}
