#include "meter.h"

#include "common.h"

#include <inttypes.h>
#include <stdio.h>
#include <stdlib.h>
#include <time.h>

static uint64_t read_clock_ns(clockid_t clock)
{
    struct timespec time;
    if (clock_gettime(clock, &time) < 0) {
        common_fail_errno("clock_gettime");
    }
    return (uint64_t)time.tv_sec * NS_PER_S + (uint64_t)time.tv_nsec;
}

static uint64_t server_cpu_ns(const struct meter *meter)
{
    clockid_t clock = 0;
    if (meter->server_pid == 0) {
        return 0;
    }
    if (clock_getcpuclockid(meter->server_pid, &clock) != 0) {
        common_fail("the server's process is gone");
    }
    return read_clock_ns(clock);
}

uint64_t meter_now_ns(void)
{
    return read_clock_ns(CLOCK_MONOTONIC);
}

void meter_init(struct meter *meter, pid_t server_pid, size_t latency_capacity)
{
    *meter = (struct meter){.server_pid = server_pid, .latency_capacity = latency_capacity};
    if (latency_capacity > 0) {
        meter->latencies_ns = common_allocate(latency_capacity, sizeof *meter->latencies_ns);
    }
}

void meter_destroy(struct meter *meter)
{
    free(meter->latencies_ns);
}

void meter_open(struct meter *meter, uint64_t all_round_trips)
{
    (void)puts("measuring");
    (void)fflush(stdout);
    meter->opened_round_trips = all_round_trips;
    meter->opened_cpu_ns = server_cpu_ns(meter);
    meter->opened_ns = meter_now_ns();
}

void meter_close(struct meter *meter, uint64_t all_round_trips)
{
    meter->round_trips = all_round_trips - meter->opened_round_trips;
    meter->cpu_ns = server_cpu_ns(meter) - meter->opened_cpu_ns;
    meter->wall_ns = meter_now_ns() - meter->opened_ns;
}

void meter_record_latency(struct meter *meter, uint64_t latency_ns)
{
    if (meter->latency_count < meter->latency_capacity) {
        meter->latencies_ns[meter->latency_count++] = latency_ns;
    }
}

static int compare_latencies(const void *left, const void *right)
{
    uint64_t left_ns = *(const uint64_t *)left;
    uint64_t right_ns = *(const uint64_t *)right;
    return (left_ns > right_ns) - (left_ns < right_ns);
}

static uint64_t percentile_ns(const struct meter *meter, size_t percent)
{
    size_t count = meter->latency_count;
    return count == 0 ? 0 : meter->latencies_ns[(count - 1) * percent / 100];
}

void meter_print(struct meter *meter, uint64_t all_round_trips)
{
    if (meter->latency_count > 0) {
        qsort(meter->latencies_ns, meter->latency_count, sizeof(uint64_t), compare_latencies);
    }
    (void)printf("{\"round_trips\": %" PRIu64 ", \"all_round_trips\": %" PRIu64
                 ", \"wall_ns\": %" PRIu64 ", \"cpu_ns\": %" PRIu64 ", \"p50_ns\": %" PRIu64
                 ", \"p99_ns\": %" PRIu64 ", \"max_ns\": %" PRIu64 "}\n",
                 meter->round_trips, all_round_trips, meter->wall_ns, meter->cpu_ns,
                 percentile_ns(meter, 50), percentile_ns(meter, 99), percentile_ns(meter, 100));
}
