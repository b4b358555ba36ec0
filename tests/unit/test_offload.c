/* Blocking work: where it runs, how much at once, and what a stop does with it. */
#include "loops.h"

#include "loop/offload.h"

enum { THREADS = 3, JOBS = 5 };

static struct offload_queue queue;
static struct offload jobs[JOBS];
static atomic_int completed, dropped, misplaced;

static void work(__attribute__((unused)) struct offload *offload)
{
    misplaced += loop_current() != NULL;
    wait_at_gate(NULL);
}

static void on_completed(__attribute__((unused)) struct task *task)
{
    misplaced += loop_current() != first;
    completed++;
}

static void on_dropped(__attribute__((unused)) struct task *task)
{
    dropped++;
}

/* Leaves every thread at the gate, and the other jobs in the queue. */
static void submit_all(void)
{
    completed = dropped = 0;
    offload_queue_init(&queue);
    offload_set_thread_limit(THREADS);
    for (int i = 0; i < JOBS; i++) {
        jobs[i] = (struct offload){{.run = on_completed, .drop = on_dropped}, .work = work};
        assert_int_equal(offload_submit(&queue, first, &jobs[i]), 0);
    }
    WAIT_UNTIL(at_gate == THREADS);
}

TEST(work_runs_off_the_loop_within_the_limit_and_completes_on_it)
{
    submit_all();
    run_on(first, note, "the loop is free");
    assert_int_equal(offload_wait(0), THREADS);
    gate_open = true;
    WAIT_UNTIL(completed == JOBS);
    assert_int_equal(misplaced, 0);
    assert_int_equal(offload_wait(0), 0);
}

static void work_at_once(__attribute__((unused)) struct offload *offload)
{
}

TEST(stuck_work_holds_up_no_other_queue)
{
    static struct offload_queue other;
    static struct offload quick[JOBS];
    submit_all();
    offload_queue_init(&other);
    for (int i = 0; i < JOBS; i++) {
        quick[i] =
            (struct offload){{.run = on_completed, .drop = on_dropped}, .work = work_at_once};
        assert_int_equal(offload_submit(&other, first, &quick[i]), 0);
    }
    WAIT_UNTIL(completed == JOBS);
    assert_int_equal(at_gate, THREADS);
    gate_open = true;
    WAIT_UNTIL(completed == 2 * JOBS);
}

TEST(the_drain_waits_for_work_and_its_completion)
{
    submit_all();
    group_stop(&group, 0, LONG_MS);
    assert_int_equal(group_wait(&group, clock_now_ms() + 30), -ETIMEDOUT);
    gate_open = true;
    expect_ending(GROUP_QUIET);
    assert_int_equal(completed, JOBS);
    assert_int_equal(first->tasks_run, JOBS);
    assert_int_equal(offload_submit(&queue, first, &jobs[0]), -ESHUTDOWN);
}

TEST(the_timeout_drops_stuck_work_and_starts_no_more)
{
    submit_all();
    group_stop(&group, 0, 30);
    expect_ending(GROUP_TIMEOUT);
    assert_int_equal(first->tasks_dropped, JOBS);

    gate_open = true;
    WAIT_UNTIL(dropped == JOBS);
    assert_int_equal(at_gate, THREADS);
    assert_int_equal(completed, 0);
}

TEST_MAIN(RUNNING_GROUP(work_runs_off_the_loop_within_the_limit_and_completes_on_it),
          RUNNING_GROUP(stuck_work_holds_up_no_other_queue),
          RUNNING_GROUP(the_drain_waits_for_work_and_its_completion),
          RUNNING_GROUP(the_timeout_drops_stuck_work_and_starts_no_more))
