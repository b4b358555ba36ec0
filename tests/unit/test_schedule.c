/* Scheduled tasks, and what the drain does with them. */
#include "loops.h"

#include "loop/schedule.h"

struct plan {
    uint64_t delay_ms;
    void (*fn)(void *);
    void *arg;
    struct task_owner *owner;
    int64_t id;
    unsigned flags;
    int result;
};

static void add_all(void *plans)
{
    for (struct plan *plan = plans; plan->fn; plan++)
        plan->id =
            schedule_add(first, plan->owner, plan->delay_ms, plan->flags, plan->fn, plan->arg);
}

static void cancel(void *arg)
{
    struct plan *plan = arg;
    plan->result = schedule_cancel(first, plan->id);
}

#define PLAN(delay, how, what, with)                                                               \
    {                                                                                              \
        .delay_ms = (delay), .flags = (how), .fn = (what), .arg = (with)                           \
    }

TEST(tasks_run_in_order_of_time_and_never_early)
{
    struct plan plans[] = {PLAN(200, 0, note, "c"),
                           PLAN(0, 0, note, "a"),
                           PLAN(100, 0, note, "b"),
                           PLAN(UINT64_MAX, 0, note, "never"),
                           {0}};
    uint64_t began_us = clock_now_us();
    run_on(first, add_all, plans);
    WAIT_UNTIL(trace_is("abc"));
    assert_in_range(clock_now_us() - began_us, 200 * 1000, (200 + SLACK_MS) * 1000);
    run_on(first, cancel, &plans[0]);
    assert_int_equal(plans[0].result, -ENOENT);
}

static void add_two_and_cancel_one(void *plans)
{
    add_all(plans);
    cancel(plans);
}

TEST(a_cancelled_task_does_not_run_and_its_id_is_not_reused)
{
    struct plan plans[] = {PLAN(0, SCHEDULE_RUN_AT_DRAIN, note, "a"), PLAN(5, 0, note, "b"), {0}};
    run_on(first, add_two_and_cancel_one, plans);
    assert_int_equal(plans[0].result, 0);
    WAIT_UNTIL(trace_is("b"));

    int64_t last_id = plans[1].id;
    run_on(first, add_two_and_cancel_one, plans);
    assert_true(plans[0].id > last_id);
}

static void tick_three_times(void *plan)
{
    note("t");
    if (trace_is("ttt"))
        cancel(plan);
}

TEST(a_repeating_task_runs_until_it_cancels_itself)
{
    struct plan plans[] = {PLAN(0, SCHEDULE_REPEAT, tick_three_times, plans), {0}};
    run_on(first, add_all, plans);
    WAIT_UNTIL(trace_is("ttt"));
    usleep(20 * 1000);
    stop_quietly(0);
    assert_int_equal(plans[0].result, 0);
    assert_int_equal(first->tasks_run, 3);
}

static void add_and_fall_behind(void *plans)
{
    add_all(plans);
    usleep(200 * 1000);
}

TEST(a_repeating_task_does_not_make_up_for_missed_runs)
{
    struct plan plans[] = {PLAN(10, SCHEDULE_REPEAT, note, ""), {0}};
    uint64_t awake_ms = clock_now_ms() + 200;
    run_on(first, add_and_fall_behind, plans);
    WAIT_UNTIL(first->tasks_run >= 6);
    assert_true(clock_now_ms() - awake_ms >= 40);
}

TEST(the_drain_cancels_tasks_or_runs_them_once_if_they_ask)
{
    struct plan plans[] = {PLAN(LONG_MS, 0, note, "cancelled "),
                           PLAN(LONG_MS, SCHEDULE_REPEAT, note, "cancelled "),
                           PLAN(LONG_MS, SCHEDULE_RUN_AT_DRAIN, note, "once "),
                           PLAN(LONG_MS, SCHEDULE_RUN_AT_DRAIN | SCHEDULE_REPEAT, note, "last "),
                           {0}};
    run_on(first, add_all, plans);
    hooks_add(&first->hooks, NULL, note, "hook");
    stop_quietly(0);
    assert_string_equal(trace, "once last hook");
    assert_int_equal(first->tasks_run, 2);
    assert_int_equal(first->tasks_dropped, 0);
}

TEST(a_timer_cannot_arm_itself_again_in_the_drain)
{
    struct plan plans[] = {PLAN(1, SCHEDULE_RUN_AT_DRAIN, add_all, plans), {0}};
    run_on(first, add_all, plans);
    WAIT_UNTIL(first->tasks_run >= 3);
    stop_quietly(0);
    assert_int_equal(plans[0].id, -ESHUTDOWN);
}

static void drain_owner(void *owner)
{
    schedule_drain(first, owner);
}

TEST(one_owner_can_be_drained_alone)
{
    struct plan plans[] = {PLAN(LONG_MS, SCHEDULE_RUN_AT_DRAIN, note, "drained "),
                           PLAN(LONG_MS, SCHEDULE_RUN_AT_DRAIN, note, "kept"),
                           {0}};
    static struct task_owner owners[2];
    for (int i = 0; i < 2; i++)
        task_owner_init(plans[i].owner = &owners[i]);
    run_on(first, add_all, plans);
    run_on(first, drain_owner, &owners[0]);
    WAIT_UNTIL(trace_is("drained "));
    stop_quietly(0);
    assert_string_equal(trace, "drained kept");
}

TEST(a_cut_counts_the_tasks_that_asked_to_be_run)
{
    struct plan plans[] = {
        PLAN(LONG_MS, SCHEDULE_RUN_AT_DRAIN, note, "a"), PLAN(LONG_MS, 0, note, "b"), {0}};
    run_on(first, add_all, plans);
    block(first);
    group_stop(&group, 0, LONG_MS);
    group_cut(&group, GROUP_FORCED);
    gate_open = true;
    expect_ending(GROUP_FORCED);
    assert_string_equal(trace, "");
    assert_int_equal(first->tasks_dropped, 1);
}

TEST_MAIN(RUNNING_GROUP(tasks_run_in_order_of_time_and_never_early),
          RUNNING_GROUP(a_cancelled_task_does_not_run_and_its_id_is_not_reused),
          RUNNING_GROUP(a_repeating_task_runs_until_it_cancels_itself),
          RUNNING_GROUP(a_repeating_task_does_not_make_up_for_missed_runs),
          RUNNING_GROUP(the_drain_cancels_tasks_or_runs_them_once_if_they_ask),
          RUNNING_GROUP(a_timer_cannot_arm_itself_again_in_the_drain),
          RUNNING_GROUP(one_owner_can_be_drained_alone),
          RUNNING_GROUP(a_cut_counts_the_tasks_that_asked_to_be_run))
