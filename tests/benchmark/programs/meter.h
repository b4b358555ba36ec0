/*
 * The load generator's measured window: round trips, wall time, the server's CPU time (every
 * thread, user and kernel) and latencies. Round trips and time count only while it is open.
 */
#ifndef BENCH_METER_H
#define BENCH_METER_H

#include <stddef.h>
#include <stdint.h>
#include <sys/types.h>

enum { NS_PER_MS = 1000000, NS_PER_S = 1000000000 };

struct meter {
    pid_t server_pid; /* 0 leaves the CPU time at 0 */
    uint64_t opened_ns;
    uint64_t opened_cpu_ns;
    uint64_t opened_round_trips;

    uint64_t wall_ns;
    uint64_t cpu_ns;
    uint64_t round_trips;

    uint64_t *latencies_ns;
    size_t latency_count;
    size_t latency_capacity;
};

uint64_t meter_now_ns(void);

void meter_init(struct meter *meter, pid_t server_pid, size_t latency_capacity);
void meter_destroy(struct meter *meter);

/* `all_round_trips` counts from the start of the program. Opening prints "measuring". */
void meter_open(struct meter *meter, uint64_t all_round_trips);
void meter_close(struct meter *meter, uint64_t all_round_trips);

void meter_record_latency(struct meter *meter, uint64_t latency_ns);

/* Prints the result as one line of JSON. */
void meter_print(struct meter *meter, uint64_t all_round_trips);

#endif
