#include "options.h"

#include "common.h"

#include <string.h>

enum {
    MAX_CONNECTIONS = 65536,
    MAX_REQUEST_BYTES = 64 * 1024 * 1024,
    MAX_DURATION_MS = 60000,
    MAX_RATE_PER_S = 1000000,
};

static const char usage[] =
    "usage: load --port N [--pid N] [--connections N] [--bytes N] [--duration-ms N]\n"
    "            [--max-round-trips N] [--rate N] [--reconnect] [--spool]";

static void set_number(struct options *options, const char *name, const char *value)
{
    if (strcmp(name, "--port") == 0) {
        options->port = (uint16_t)common_parse_number(value, UINT16_MAX);
    } else if (strcmp(name, "--pid") == 0) {
        options->server_pid = (pid_t)common_parse_number(value, INT32_MAX);
    } else if (strcmp(name, "--connections") == 0) {
        options->connections = (uint32_t)common_parse_number(value, MAX_CONNECTIONS);
    } else if (strcmp(name, "--bytes") == 0) {
        options->request_bytes = common_parse_number(value, MAX_REQUEST_BYTES);
    } else if (strcmp(name, "--duration-ms") == 0) {
        options->duration_ms = common_parse_number(value, MAX_DURATION_MS);
    } else if (strcmp(name, "--max-round-trips") == 0) {
        options->max_round_trips = common_parse_number(value, UINT32_MAX);
    } else if (strcmp(name, "--rate") == 0) {
        options->rate_per_s = common_parse_number(value, MAX_RATE_PER_S);
    } else {
        common_fail(usage);
    }
}

struct options options_parse(int argc, char **argv)
{
    struct options options = {
        .connections = 1,
        .request_bytes = 64,
        .duration_ms = 500,
        .max_round_trips = UINT64_MAX,
    };
    for (int i = 1; i < argc; i++) {
        if (strcmp(argv[i], "--reconnect") == 0) {
            options.reconnect = true;
        } else if (strcmp(argv[i], "--spool") == 0) {
            options.spool = true;
        } else if (i + 1 < argc) {
            set_number(&options, argv[i], argv[i + 1]);
            i++;
        } else {
            common_fail(usage);
        }
    }
    if (options.port == 0) {
        common_fail(usage);
    }
    return options;
}
