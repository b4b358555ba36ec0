/* Stopping a group of loops: the quiet period, the timeout, and the account of every task. */
#include "loops.h"

TEST(bad_times_are_rejected_and_stop_nothing)
{
    assert_int_equal(group_stop(&group, -1, 1000), -EINVAL);
    assert_int_equal(group_stop(&group, 1000, 999), -EINVAL);
    group_cut(&group, GROUP_FORCED);
    assert_int_equal(first->state, LOOP_STARTED);
    assert_int_equal(group_wait(&group, clock_now_ms() + 10), -ETIMEDOUT);
}

TEST(an_idle_group_ends_after_the_quiet_period)
{
    assert_in_range(stop_quietly(100), 100, 100 + SLACK_MS);
}

TEST(only_the_first_stop_counts)
{
    assert_int_equal(group_stop(&group, 100, LONG_MS), 0);
    assert_int_equal(group_stop(&group, 0, 0), 0);
    assert_int_equal(group_stop(&group, LONG_MS, LONG_MS), 0);
    assert_in_range(expect_ending(GROUP_QUIET), 100, 100 + SLACK_MS);

    assert_int_equal(group_stop(&group, 0, 0), 0);
    group_cut(&group, GROUP_FORCED);
    expect_ending(GROUP_QUIET);
}

static void stop_and_wait(void *results)
{
    ((int *)results)[0] = group_stop(&group, 0, LONG_MS);
    ((int *)results)[1] = group_wait(&group, CLOCK_NEVER);
}

TEST(a_loop_can_stop_its_group_but_not_wait_for_it)
{
    int results[2] = {1, 1};
    post(first, stop_and_wait, results);
    expect_ending(GROUP_QUIET);
    assert_int_equal(results[0], 0);
    assert_int_equal(results[1], -EDEADLK);
}

TEST(a_stop_before_the_start_still_runs_tasks_and_hooks)
{
    post(first, note, "task ");
    hooks_add(&first->hooks, NULL, note, "hook");
    stop_quietly(0);
    assert_string_equal(trace, "task hook");
}

TEST(a_task_starts_the_quiet_period_again_on_every_loop)
{
    group_hold(&group);
    group_stop(&group, 100, LONG_MS);
    usleep(60 * 1000);
    assert_int_equal(post(second, note, "task"), 0);
    group_release(&group);
    assert_in_range(expect_ending(GROUP_QUIET), 160, 160 + SLACK_MS);
}

TEST(chores_do_not_prolong_the_quiet_period)
{
    group_stop(&group, 50, LONG_MS);
    WAIT_UNTIL(loop_call(first, note, "", CLOCK_NEVER) == -ESHUTDOWN);
    assert_in_range(expect_ending(GROUP_QUIET), 50, 50 + SLACK_MS);
    assert_int_equal(first->tasks_run, 0);
}

static void bounce(void *left)
{
    if (--*(int *)left > 0)
        post(loop_current() == first ? second : first, bounce, left);
}

TEST(a_task_passed_between_loops_is_never_refused_early)
{
    int left = 2000;
    post(first, bounce, &left);
    stop_quietly(0);
    assert_int_equal(left, 0);
}

static void repost(void *refusals)
{
    *(uint64_t *)refusals += post(first, repost, refusals) < 0;
}

TEST(a_task_that_posts_itself_ends_at_the_timeout)
{
    uint64_t refusals = 0;
    post(first, repost, &refusals);
    group_stop(&group, 50, 100);
    assert_in_range(expect_ending(GROUP_TIMEOUT), 100, 100 + SLACK_MS);
    assert_int_equal(first->tasks_dropped, 1);
    assert_in_range(refusals, 0, 1);
}

static void post_after_the_cut(void *result)
{
    group_cut(&group, GROUP_FORCED);
    *(int *)result = post(second, note, "rest");
}

TEST(work_that_a_running_task_cannot_pass_on_is_counted_as_dropped)
{
    int result = 0;
    group_hold(&group);
    group_stop(&group, 0, LONG_MS);
    post(first, post_after_the_cut, &result);
    expect_ending(GROUP_FORCED);
    assert_int_equal(result, -ESHUTDOWN);
    assert_int_equal(first->tasks_dropped + second->tasks_dropped, 1);
}

static void take_hold(__attribute__((unused)) void *unused)
{
    loop_current()->holds++;
}

TEST(a_held_loop_keeps_the_others_open_until_the_timeout)
{
    run_on(first, take_hold, NULL);
    hooks_add(&first->hooks, NULL, note, "hook");
    group_stop(&group, 0, 100);
    assert_in_range(expect_ending(GROUP_TIMEOUT), 100, 100 + SLACK_MS);
    assert_string_equal(trace, "hook");
}

TEST(a_held_group_runs_no_hooks_and_does_not_end)
{
    hooks_add(&first->hooks, NULL, note, "hook");
    group_hold(&group);
    group_stop(&group, 0, LONG_MS);
    assert_int_equal(group_wait(&group, clock_now_ms() + 30), -ETIMEDOUT);
    assert_true(trace_is(""));
    group_release(&group);
    expect_ending(GROUP_QUIET);
    assert_string_equal(trace, "hook");
}

TEST(a_stuck_loop_does_not_keep_the_others_past_the_timeout)
{
    block(first);
    group_stop(&group, 0, 30);
    WAIT_UNTIL(second->state == LOOP_TERMINATED);
    assert_int_equal(post(first, note, "late"), -ESHUTDOWN);
    assert_int_equal(group_wait(&group, clock_now_ms() + 10), -ETIMEDOUT);
    gate_open = true;
    expect_ending(GROUP_TIMEOUT);
}

/* ---- A thread posts numbered tasks all through a stop ---- */

enum { NUMBERED_MAX = 20000 };

static struct numbered {
    struct task task;
    int runs, drops, refusals;
} numbered[NUMBERED_MAX];

static _Atomic size_t posted;

static void on_numbered_run(struct task *task)
{
    CONTAINER_OF(task, struct numbered, task)->runs++;
}

static void on_numbered_drop(struct task *task)
{
    CONTAINER_OF(task, struct numbered, task)->drops++;
}

static void *post_until_refused(void *burst)
{
    for (int result = 0; result == 0 && posted < NUMBERED_MAX; posted++) {
        struct numbered *task = &numbered[posted];
        *task = (struct numbered){.task = {.run = on_numbered_run, .drop = on_numbered_drop}};
        result = loop_post(&group.loops[posted % 2], &task->task);
        if (result < 0)
            task->refusals++;
        if (posted % *(size_t *)burst == 0)
            usleep(100);
    }
    return NULL;
}

static void post_through_a_stop(int64_t quiet_period_ms, int64_t timeout_ms, size_t burst)
{
    pthread_t poster;
    posted = 0;
    assert_int_equal(pthread_create(&poster, NULL, post_until_refused, &burst), 0);
    WAIT_UNTIL(posted > 0);
    group_stop(&group, quiet_period_ms, timeout_ms);
    assert_int_equal(group_wait(&group, CLOCK_NEVER), 0);
    pthread_join(poster, NULL);

    int runs = 0, drops = 0;
    for (const struct numbered *task = numbered; task < numbered + posted; task++) {
        assert_int_equal(task->runs + task->drops + task->refusals, 1);
        runs += task->runs;
        drops += task->drops;
    }
    assert_int_equal(first->tasks_run + second->tasks_run, runs);
    assert_int_equal(first->tasks_dropped + second->tasks_dropped, drops);
    assert_true(drops == 0 || group.ending == GROUP_TIMEOUT);
}

TEST(each_task_ran_once_or_was_refused_or_is_counted_as_dropped)
{
    srandom(1);
    for (int round = 0; round < 150; round++) {
        int64_t quiet_period_ms = (int64_t)random_below(3);
        start_group(state);
        post_through_a_stop(quiet_period_ms, quiet_period_ms + (int64_t)random_below(4),
                            1 + random_below(200));
        end_group(state);
    }
}

TEST_MAIN(RUNNING_GROUP(bad_times_are_rejected_and_stop_nothing),
          RUNNING_GROUP(an_idle_group_ends_after_the_quiet_period),
          RUNNING_GROUP(only_the_first_stop_counts),
          RUNNING_GROUP(a_loop_can_stop_its_group_but_not_wait_for_it),
          NEW_GROUP(a_stop_before_the_start_still_runs_tasks_and_hooks),
          RUNNING_GROUP(a_task_starts_the_quiet_period_again_on_every_loop),
          RUNNING_GROUP(chores_do_not_prolong_the_quiet_period),
          RUNNING_GROUP(a_task_passed_between_loops_is_never_refused_early),
          RUNNING_GROUP(work_that_a_running_task_cannot_pass_on_is_counted_as_dropped),
          RUNNING_GROUP(a_task_that_posts_itself_ends_at_the_timeout),
          RUNNING_GROUP(a_held_loop_keeps_the_others_open_until_the_timeout),
          RUNNING_GROUP(a_held_group_runs_no_hooks_and_does_not_end),
          RUNNING_GROUP(a_stuck_loop_does_not_keep_the_others_past_the_timeout),
          cmocka_unit_test(each_task_ran_once_or_was_refused_or_is_counted_as_dropped))
