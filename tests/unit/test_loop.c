/* One loop: its states, its mailbox, and the calls and bells built on that. */
#include "loops.h"

#include <sys/resource.h>

#include "loop/async.h"

static void note_state(struct loop *loop)
{
    static char *const names[] = {"not-started ", "started ", "shutting-down ", "shut-down ",
                                  "terminated "};
    note(names[loop->state]);
}

static void note_own_state(__attribute__((unused)) void *unused)
{
    note_state(loop_current());
}

TEST(a_loop_goes_through_the_five_states_in_order)
{
    first->on_drain = first->on_cut = note_state;
    note_state(first);
    assert_int_equal(group_start(&group), 0);
    run_on(first, note_own_state, NULL);
    stop_quietly(0);
    assert_int_equal(group_start(&group), 0);
    note_state(first);
    assert_string_equal(trace, "not-started started shutting-down shut-down terminated ");
}

enum { POSTERS = 4, POSTS = 10000 };
static int numbers[POSTERS][POSTS], next_number[POSTERS];
static atomic_int faults;

static void check_turn(void *number)
{
    ptrdiff_t poster = ((char *)number - (char *)numbers) / (ptrdiff_t)sizeof numbers[0];
    faults += loop_current() != first || *(int *)number != next_number[poster]++;
}

static void *post_numbers(void *row)
{
    int *own = row;
    for (int i = 0; i < POSTS; i++) {
        own[i] = i;
        faults += post(first, check_turn, &own[i]) != 0;
    }
    return NULL;
}

TEST(tasks_from_many_threads_run_once_in_order_on_the_loop)
{
    pthread_t posters[POSTERS];
    for (int i = 0; i < POSTERS; i++)
        assert_int_equal(pthread_create(&posters[i], NULL, post_numbers, numbers[i]), 0);
    for (int i = 0; i < POSTERS; i++)
        pthread_join(posters[i], NULL);
    stop_quietly(0);
    assert_int_equal(faults, 0);
    assert_int_equal(first->tasks_run, POSTERS * POSTS);
    assert_null(loop_current());
}

TEST(a_full_mailbox_refuses_tasks_but_not_chores)
{
    for (int i = 0; i < LOOP_TASKS_MAX; i++)
        assert_int_equal(post(first, note, ""), 0);
    assert_int_equal(post(first, note, "task"), -EAGAIN);
    assert_int_equal(loop_reserve_task(first), -EAGAIN);
    assert_int_equal(post_task(first, false, note, "chore"), 0);
    stop_quietly(0);
    assert_string_equal(trace, "chore");
    assert_int_equal(first->tasks_run, LOOP_TASKS_MAX);
}

TEST(a_cut_drops_tasks_and_still_runs_chores)
{
    block(first);
    post(first, note, "task");
    post_task(first, false, note, "chore");
    group_stop(&group, 0, LONG_MS);
    group_cut(&group, GROUP_FORCED);
    gate_open = true;
    expect_ending(GROUP_FORCED);
    assert_string_equal(trace, "chore");
    assert_int_equal(first->tasks_run, 1);
    assert_int_equal(first->tasks_dropped, 1);
}

TEST(a_loop_that_has_ended_takes_nothing)
{
    stop_quietly(0);
    assert_int_equal(post(first, note, "task"), -ESHUTDOWN);
    assert_int_equal(loop_reserve_task(first), -ESHUTDOWN);
    assert_int_equal(loop_call(first, note, "call", CLOCK_NEVER), -ESHUTDOWN);
    loop_wake(first);
    assert_string_equal(trace, "");
}

TEST(a_promise_holds_the_loop_until_it_is_retracted)
{
    assert_int_equal(loop_reserve_task(first), 0);
    group_stop(&group, 0, LONG_MS);
    assert_int_equal(group_wait(&group, clock_now_ms() + 30), -ETIMEDOUT);
    loop_cancel_reservation(first);
    expect_ending(GROUP_QUIET);
    assert_int_equal(first->tasks_run + first->tasks_dropped, 0);
}

TEST(a_call_that_timed_out_never_runs)
{
    block(first);
    assert_string_equal(first->activity, "a task");
    assert_int_equal(loop_call(first, note, "late", clock_now_ms() + 10), -ETIMEDOUT);
    gate_open = true;
    assert_int_equal(loop_call(first, note, "in time", clock_now_ms() + TIMEOUT_MS), 0);
    assert_string_equal(trace, "in time");
}

static void on_async(__attribute__((unused)) struct async *async)
{
    note("ring ");
}

TEST(rings_before_a_async_runs_count_as_one)
{
    static struct async async;
    async_init(&async, first, on_async);
    block(first);
    for (int i = 0; i < 3; i++)
        async_send(&async);
    gate_open = true;
    run_on(first, note, "call ");
    async_send(&async);
    stop_quietly(0);
    async_send(&async);
    assert_string_equal(trace, "ring call ring ");
}

static void count_switches(void *switches)
{
    struct rusage usage;
    getrusage(RUSAGE_THREAD, &usage);
    *(long *)switches = usage.ru_nvcsw;
}

TEST(a_waiting_loop_makes_no_wake_ups)
{
    long before, after;
    group_stop(&group, LONG_MS, LONG_MS);
    run_on(first, count_switches, &before);
    usleep(300 * 1000);
    run_on(first, count_switches, &after);
    assert_in_range(after - before, 0, 8); /* The calls themselves wait for a few locks. */
}

TEST_MAIN(NEW_GROUP(a_loop_goes_through_the_five_states_in_order),
          RUNNING_GROUP(tasks_from_many_threads_run_once_in_order_on_the_loop),
          NEW_GROUP(a_full_mailbox_refuses_tasks_but_not_chores),
          RUNNING_GROUP(a_cut_drops_tasks_and_still_runs_chores),
          RUNNING_GROUP(a_loop_that_has_ended_takes_nothing),
          RUNNING_GROUP(a_promise_holds_the_loop_until_it_is_retracted),
          RUNNING_GROUP(a_call_that_timed_out_never_runs),
          RUNNING_GROUP(rings_before_a_async_runs_count_as_one),
          RUNNING_GROUP(a_waiting_loop_makes_no_wake_ups))
