/* A group of loops for a test, tasks to post to it, and a trace of what ran. */
#pragma once

#include "unit.h"

#include "base/clock.h"
#include "loop/call.h"
#include "loop/group.h"

enum { TIMEOUT_MS = 20000, SLACK_MS = 1000, LONG_MS = 60000 };

static struct group group;
static struct loop *first, *second;

static pthread_mutex_t trace_lock = PTHREAD_MUTEX_INITIALIZER;
static char trace[256];

/* Adds a text to the trace. Fits a task or a hook. */
static inline void note(void *text)
{
    pthread_mutex_lock(&trace_lock);
    strncat(trace, text, sizeof trace - strlen(trace) - 1);
    pthread_mutex_unlock(&trace_lock);
}

static inline bool trace_is(const char *expected)
{
    pthread_mutex_lock(&trace_lock);
    bool same = strcmp(trace, expected) == 0;
    pthread_mutex_unlock(&trace_lock);
    return same;
}

#define WAIT_UNTIL(condition)                                                                      \
    for (uint64_t give_up_ms = clock_now_ms() + TIMEOUT_MS; !(condition); usleep(500))             \
    assert_true(clock_now_ms() < give_up_ms)

struct test_task {
    struct task task;
    void (*fn)(void *);
    void *arg;
};

static inline void drop_task(struct task *task)
{
    free(CONTAINER_OF(task, struct test_task, task));
}

static inline void run_task(struct task *task)
{
    struct test_task copy = *CONTAINER_OF(task, struct test_task, task);
    drop_task(task);
    copy.fn(copy.arg);
}

static inline int post_task(struct loop *loop, bool is_task, void (*fn)(void *), void *arg)
{
    struct test_task *task = malloc(sizeof *task);
    if (!task)
        abort();
    *task = (struct test_task){{.run = run_task, .drop = is_task ? drop_task : NULL}, fn, arg};
    int result = loop_post(loop, &task->task);
    if (result < 0)
        free(task);
    return result; /* NOLINT(clang-analyzer-unix.Malloc): the loop has it. */
}

static inline int post(struct loop *loop, void (*fn)(void *), void *arg)
{
    return post_task(loop, true, fn, arg);
}

static inline void run_on(struct loop *loop, void (*fn)(void *), void *arg)
{
    assert_int_equal(loop_call(loop, fn, arg, CLOCK_NEVER), 0);
}

/* A thread that runs wait_at_gate() stays there until the test sets `gate_open`. */
static atomic_bool gate_open;
static atomic_int at_gate;

static inline void wait_at_gate(__attribute__((unused)) void *unused)
{
    at_gate++;
    while (!gate_open)
        usleep(500);
}

static inline void block(struct loop *loop)
{
    assert_int_equal(post(loop, wait_at_gate, NULL), 0);
    WAIT_UNTIL(at_gate == 1);
}

/* Waits for the group to end for that reason, and returns how long after the stop it did. */
static inline uint64_t expect_ending(enum group_ending ending)
{
    assert_int_equal(group_wait(&group, clock_now_ms() + TIMEOUT_MS), 0);
    assert_int_equal(group.ending, ending);
    return clock_now_ms() - group.stop_ms;
}

static inline uint64_t stop_quietly(int64_t quiet_period_ms)
{
    assert_int_equal(group_stop(&group, quiet_period_ms, LONG_MS), 0);
    return expect_ending(GROUP_QUIET);
}

static inline int make_group(__attribute__((unused)) void **state)
{
    trace[0] = '\0';
    gate_open = false;
    at_gate = 0;
    int result = group_init(&group, "test", 2);
    first = &group.loops[0];
    second = &group.loops[1];
    return result;
}

static inline int start_group(void **state)
{
    return make_group(state) || group_start(&group);
}

static inline int end_group(__attribute__((unused)) void **state)
{
    gate_open = true;
    group_stop(&group, 0, 0);
    group_cut(&group, GROUP_FORCED);
    int result = group_wait(&group, CLOCK_NEVER);
    group_free(&group);
    return result;
}

#define NEW_GROUP(test) cmocka_unit_test_setup_teardown(test, make_group, end_group)
#define RUNNING_GROUP(test) cmocka_unit_test_setup_teardown(test, start_group, end_group)
