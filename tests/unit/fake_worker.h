/*
 * A worker with no thread, one service, and one real channel over a fake transport. The channel's
 * own job (channel/serve.c) runs whenever the test calls run_jobs() or pass_time(). List each test
 * with SCENARIO().
 */
#pragma once

#include "fake_log.h"
#include "fake_transport.h"

#include "channel/budget.h"
#include "channel/serve.h"
#include "channel/settle.h"

#define SCENARIO(name) cmocka_unit_test_setup_teardown(name, fake_worker_start, fake_worker_end)

/* The times of a drain, as they are by default. */
enum { QUIET_PERIOD_MS = 2000, TIMEOUT_MS = 15000, AN_HOUR_MS = 3600000 };

static struct {
    struct service_worker service_worker;
    struct service_config config; /* The defaults, which a test may change. */
    struct service service;
    struct worker worker;
    struct loop loop;
    struct channel *channel; /* Kept until the test ends, so that it can be looked at. */
    struct fake_socket *client;
    uint64_t spread_ms; /* Of the drains that follow. */
} the;

static inline void run_jobs(void)
{
    fake_clock_run_jobs(&the.loop.reactor);
}

static inline void pass_time(uint64_t span_ms)
{
    fake_clock_advance(&the.loop.reactor, span_ms);
}

/* It becomes true after just that long, and not a millisecond sooner. */
#define assert_after(span_ms, condition)                                                           \
    do {                                                                                           \
        pass_time((span_ms)-1);                                                                    \
        assert_false(condition);                                                                   \
        pass_time(1);                                                                              \
        assert_true(condition);                                                                    \
    } while (0)

#define assert_waiting_for(name)                                                                   \
    assert_string_equal(settle_waiting_for(the.channel, (char[WAIT_TEXT_SIZE]){0}), name)

/* The channel is gone, for that reason, and the client's socket was closed or reset. */
#define assert_ended(expected_reason, client_state)                                                \
    do {                                                                                           \
        assert_true(has_ended());                                                                  \
        assert_int_equal(the.channel->reason, expected_reason);                                    \
        assert_int_equal(the.client->state, client_state);                                         \
    } while (0)

static inline bool has_ended(void)
{
    return the.service.open == 0;
}

static inline uint64_t counted(enum counter counter)
{
    return the.service_worker.counters.values[counter];
}

static inline void accept_client(const struct channel_ops *handler,
                                 const struct transport_ops *transport)
{
    union endpoint peer = endpoint_make(AF_INET, "\x7f\0\0\x01", 50000);
    the.service.channel_ops = handler;
    service_count_open(&the.service);
    the.client = fake_socket_new();
    the.channel = serve_new_channel(&the.service_worker, &peer);
    channel_retain(the.channel);
    assert_int_equal(stream_open(&the.channel->client, transport, the.client->fd), 0);
    channel_wake(the.channel);
    run_jobs();
}

static inline void apply_drains(void)
{
    if (!has_ended())
        settle_apply_drains(the.channel);
    run_jobs();
}

/* As `lullctl drain` does. Such a drain cuts the channel at its timeout. */
static inline void drain_service(uint64_t quiet_period_ms, uint64_t timeout_ms)
{
    the.service_worker.drain =
        (struct drain_params){fake_now_ms, quiet_period_ms, timeout_ms, the.spread_ms};
    apply_drains();
}

static inline void begin_drain(void)
{
    drain_service(QUIET_PERIOD_MS, TIMEOUT_MS);
}

/* The drain of a stop. Its cut is the loop's to make, so a test calls settle_cut() itself. */
static inline void begin_stop(void)
{
    workers.drain = (struct drain_params){fake_now_ms, QUIET_PERIOD_MS, TIMEOUT_MS, the.spread_ms};
    workers.draining = the.loop.draining = true;
    apply_drains();
}

static inline int fake_worker_start(void **state)
{
    (void)state;
    static char room[WORKER_READ_BYTES];
    static const struct service_ops service_ops = {.descriptors = 1};
    memset(&the, 0, sizeof the);
    memset(&workers, 0, sizeof workers);
    fake_clock_start(&the.loop.reactor);
    the.config = (struct service_config){
        .silence_ms = CONFIG_UNSET, .last_call_ms = CONFIG_UNSET, .expects_reply = true};
    the.service = (struct service){.ops = &service_ops,
                                   .name = "test",
                                   .users = 1,
                                   .stage = SERVICE_LISTED,
                                   .lock = PTHREAD_MUTEX_INITIALIZER};
    the.worker = (struct worker){.loop = &the.loop, .scratch = fake_scratch_new(room)};
    the.service_worker = (struct service_worker){
        .service = &the.service, .worker = &the.worker, .config = &the.config};
    list_init(&the.service_worker.channels);
    workers.group.count = 1;
    budget_init_worker(&the.worker);
    budget_set_limit(256 * MIB);
    return 0;
}

/* However the test left the channel, ending it must leave no timer and no memory behind. */
static inline int fake_worker_end(void **state)
{
    (void)state;
    if (!has_ended()) {
        the.channel->move = CHANNEL_STAYS;
        channel_abort(the.channel, LULL_CLOSED_CUT);
        run_jobs();
    }
    if (the.channel)
        channel_release(the.channel);
    fake_sockets_free();
    buffer_free(&fake_log);
    reactor_close(&the.loop.reactor);
    fake_scratch_free(&the.worker.scratch);
    assert_null(the.loop.reactor.timers.least);
    assert_int_equal(budget_buffered_bytes(), 0);
    return 0;
}
