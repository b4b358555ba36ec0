#include "lifecycle/drain.h"

#include "boss/boss.h"
#include "handover/export.h"
#include "handover/predecessor.h"
#include "lifecycle/admin_op.h"
#include "lifecycle/report.h"

enum { LAST_BATCH_MS = 200 };

static void tell_the_loops(const struct stop *stop);
static bool wait_for_the_cut(void);

bool drain_run(const struct stop *stop)
{
    /* 1. Stop accepting. The boss first takes the clients that are already connected. */
    boss_stop_accepting();

    /* 2. Tell the loops. Each does its part in begin_drain(), in loop/group.c. */
    tell_the_loops(stop);

    /*
     * Each worker now takes each of its channels through these three, in channel/settle.c:
     * 3. Close channels as they settle: close_if_settled().
     * 4. Last call: settle_check_last_call().
     * 5. Close: close_gracefully().
     */

    /* 6. Finish, once no channel is left and no task has run for the quiet period. */
    enum group_ending ending = group_wait_for_ending(&workers.group);
    report_set_reason(ending == GROUP_QUIET ? "quiet" : "timeout");

    /* 7. Cut. If the timeout came first, the workers are now resetting their channels. */
    return wait_for_the_cut();
}

/* ---- Step 2 ---- */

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

/* Runs again whenever the deadline is brought forward, by SIGQUIT or by a successor. */
static void on_shortened(void)
{
    latch_arm(&stop_shortened, on_shortened);
    struct stop stop = stop_get();
    tell_the_predecessor(&stop);
    if (stop.forced) {
        group_cut(&workers.group, GROUP_FORCED);
    } else if (stop.limit.start_ms) {
        workers_shorten_drain(stop.limit);
        services_wake_channels();
    }
}

static void tell_the_loops(const struct stop *stop)
{
    uint64_t left_ms = clock_span_ms(clock_now_ms(), stop->deadline_ms);
    uint64_t quiet_ms = stop->handed_over ? 0 : (uint64_t)stop->times.quiet_period_ms;
    workers_stop(drain_params_make(&stop->times, stop->start_ms), MIN(quiet_ms, left_ms), left_ms);
    on_shortened();
}

/* ---- Step 7 ---- */

static bool is_at_rest_by(uint64_t deadline_ms)
{
    return group_wait(&workers.group, deadline_ms) == 0 && offload_wait(deadline_ms) == 0 &&
           !admin_op_wait(deadline_ms);
}

/* Returns whether no module's code is running any more. */
static bool wait_for_threads(void)
{
    if (stop_wait_for(is_at_rest_by, CLOCK_NEVER, OVERTIME_THREADS_MS))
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

static bool wait_for_the_cut(void)
{
    predecessor_cut();
    boss_close_all();
    bool at_rest = wait_for_threads();
    /* A channel that is on its way to a successor must not be counted as cut. */
    stop_wait_for(export_wait, LAST_BATCH_MS, OVERTIME_THREADS_MS);
    return at_rest;
}
