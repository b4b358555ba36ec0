/* The turns that one worker's TLS handshakes take. */
#include "fake_clock.h"

#include "channel/handshake_queue.h"

enum { STEPS_PER_TURN = 4 };

static struct loop loop;
static struct worker worker = {.loop = &loop};
static struct shaker {
    struct job job;
    struct handshake_turn turn;
    size_t steps;
} shakers[HANDSHAKES_MAX + 1];
static size_t steps;

static void try_to_step(struct job *job)
{
    struct shaker *shaker = CONTAINER_OF(job, struct shaker, job);
    if (!shaker->turn.evicted && handshake_queue_ask(&worker, &shaker->turn)) {
        shaker->steps++;
        steps++;
    }
}

static void arrive(size_t count)
{
    for (size_t i = 0; i < count; i++)
        job_queue(&loop.reactor, &shakers[i].job);
}

/* Each test has a worker of its own, since a queue lasts as long as the process. */
static int set_up(void **state)
{
    (void)state;
    fake_clock_start(&loop.reactor);
    worker.index++;
    steps = 0;
    for (struct shaker *shaker = shakers; shaker < shakers + COUNT_OF(shakers); shaker++) {
        shaker->steps = 0;
        job_init(&shaker->job, try_to_step);
        handshake_turn_init(&shaker->turn, &shaker->job);
    }
    return 0;
}

static int tear_down(void **state)
{
    (void)state;
    reactor_close(&loop.reactor);
    return 0;
}

#define SCENARIO(name) cmocka_unit_test_setup_teardown(name, set_up, tear_down)

TEST(a_flood_takes_a_few_steps_in_each_turn_and_all_get_theirs)
{
    arrive(100);
    for (size_t before = 0; fake_clock_take_turn(&loop.reactor); before = steps)
        assert_in_range(steps - before, 0, STEPS_PER_TURN);
    for (size_t i = 0; i < 100; i++)
        assert_int_equal(shakers[i].steps, 1);
}

TEST(one_that_has_begun_goes_ahead_of_a_flood)
{
    arrive(100);
    fake_clock_take_turn(&loop.reactor);
    arrive(1);
    for (int turns = 0; turns < 3; turns++)
        fake_clock_take_turn(&loop.reactor);
    assert_int_equal(shakers[0].steps, 2);
    fake_clock_run_jobs(&loop.reactor);
}

TEST(past_the_limit_the_oldest_gives_way_once_it_is_old_enough)
{
    arrive(HANDSHAKES_MAX + 1);
    fake_clock_advance(&loop.reactor, HANDSHAKE_SAFE_MS - 1);
    assert_int_equal(steps, HANDSHAKES_MAX);
    fake_clock_advance(&loop.reactor, 2);
    assert_int_equal(steps, HANDSHAKES_MAX + 1);
    assert_true(shakers[0].turn.evicted && !shakers[1].turn.evicted);
}

TEST(one_that_leaves_makes_room_at_once)
{
    arrive(HANDSHAKES_MAX + 1);
    fake_clock_run_jobs(&loop.reactor);
    handshake_queue_leave(&worker, &shakers[7].turn);
    fake_clock_run_jobs(&loop.reactor);
    assert_int_equal(steps, HANDSHAKES_MAX + 1);
    assert_false(shakers[0].turn.evicted);
}

TEST_MAIN(SCENARIO(a_flood_takes_a_few_steps_in_each_turn_and_all_get_theirs),
          SCENARIO(one_that_has_begun_goes_ahead_of_a_flood),
          SCENARIO(past_the_limit_the_oldest_gives_way_once_it_is_old_enough),
          SCENARIO(one_that_leaves_makes_room_at_once))
