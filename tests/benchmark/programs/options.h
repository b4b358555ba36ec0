/* The load generator's command line. */
#ifndef BENCH_OPTIONS_H
#define BENCH_OPTIONS_H

#include <stdbool.h>
#include <stddef.h>
#include <stdint.h>
#include <sys/types.h>

struct options {
    uint16_t port;            /* --port, on 127.0.0.1 */
    pid_t server_pid;         /* --pid, whose CPU time is measured; 0 for none */
    uint32_t connections;     /* --connections, each with one request at a time */
    size_t request_bytes;     /* --bytes */
    uint64_t duration_ms;     /* --duration-ms, the length of the measured window */
    uint64_t max_round_trips; /* --max-round-trips, which ends the window early */
    uint64_t rate_per_s;      /* --rate; 0 sends each request as soon as the last is answered */
    bool reconnect;           /* --reconnect: a new connection for each request */
    bool spool;               /* --spool: send lines and expect "ok\n" instead of an echo */
};

/* Exits with a message if the command line is wrong. */
struct options options_parse(int argc, char **argv);

#endif
