/* Shutdown hooks: their order, their removal, and their misuse. */
#include "loops.h"

static struct hooks level, other_level;
static int64_t results[3];

static int reset(void **state)
{
    hooks_init(&level);
    hooks_init(&other_level);
    return start_group(state);
}

TEST(hooks_run_once_last_added_first)
{
    hooks_add(&level, NULL, note, "a");
    hooks_add(&level, NULL, note, "b");
    hooks_add(&other_level, NULL, note, "c");
    assert_int_equal(hooks_unfinished(), 3);
    hooks_run(&level);
    hooks_run(&level);
    hooks_run(&other_level);
    assert_string_equal(trace, "bac");
    assert_int_equal(hooks_unfinished(), 0);
}

TEST(a_removed_hook_does_not_run)
{
    int64_t removed = hooks_add(&level, NULL, note, "a"), kept = hooks_add(&level, NULL, note, "b");
    assert_int_equal(hooks_remove(removed), 0);
    assert_int_equal(hooks_remove(removed), -ENOENT);
    hooks_run(&level);
    assert_int_equal(hooks_remove(kept), -ENOENT);
    assert_string_equal(trace, "b");
    assert_int_equal(hooks_unfinished(), 0);
}

static void meddle(void *id)
{
    results[0] = hooks_add(&level, NULL, note, "late");
    results[1] = hooks_add(&other_level, NULL, note, "late");
    results[2] = hooks_remove(*(int64_t *)id);
}

TEST(a_hook_can_neither_add_nor_remove_one)
{
    int64_t id = hooks_add(&other_level, NULL, note, "kept");
    hooks_add(&level, NULL, meddle, &id);
    hooks_run(&level);
    hooks_run(&other_level);
    for (size_t i = 0; i < COUNT_OF(results); i++)
        assert_int_equal(results[i], -ESHUTDOWN);
    assert_string_equal(trace, "kept");
}

TEST(a_level_that_has_begun_to_run_is_closed_to_every_thread)
{
    int64_t id = hooks_add(&first->hooks, NULL, note, "kept");
    hooks_add(&first->hooks, NULL, wait_at_gate, NULL);
    group_stop(&group, 0, LONG_MS);
    WAIT_UNTIL(at_gate == 1);
    assert_string_equal(first->activity, "a hook");
    assert_int_equal(hooks_add(&first->hooks, NULL, note, "late"), -ESHUTDOWN);
    assert_int_equal(hooks_remove(id), -ESHUTDOWN);
    gate_open = true;
    expect_ending(GROUP_QUIET);
    assert_string_equal(trace, "kept");
}

TEST(running_the_hooks_of_one_owner_leaves_the_level_open)
{
    static int owner;
    hooks_add(&level, &owner, note, "a");
    hooks_add(&level, NULL, note, "b");
    hooks_run_owned(&level, &owner);
    assert_true(hooks_add(&level, NULL, note, "c") > 0);
    hooks_run(&level);
    assert_string_equal(trace, "acb");
}

static void post_to_second(void *text)
{
    results[0] = post(second, note, text);
}

TEST(a_loop_runs_its_hooks_after_its_tasks_and_they_may_post_more)
{
    hooks_add(&first->hooks, NULL, post_to_second, "posted");
    hooks_add(&first->hooks, NULL, note, "hook ");
    block(first);
    post(first, note, "task ");
    group_stop(&group, 0, LONG_MS);
    gate_open = true;
    expect_ending(GROUP_QUIET);
    assert_int_equal(results[0], 0);
    assert_string_equal(trace, "task hook posted");
}

#define HOOK_TEST(test) cmocka_unit_test_setup_teardown(test, reset, end_group)

TEST_MAIN(HOOK_TEST(hooks_run_once_last_added_first), HOOK_TEST(a_removed_hook_does_not_run),
          HOOK_TEST(a_hook_can_neither_add_nor_remove_one),
          HOOK_TEST(a_level_that_has_begun_to_run_is_closed_to_every_thread),
          HOOK_TEST(running_the_hooks_of_one_owner_leaves_the_level_open),
          HOOK_TEST(a_loop_runs_its_hooks_after_its_tasks_and_they_may_post_more))
