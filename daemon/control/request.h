/*
 * What lullctl may ask, as both it and the daemon parse it. Pure functions.
 *
 * A request is one line: "json", if wanted, and the words of the command. Each line of the reply is
 * "out TEXT", "err TEXT", "progress TEXT" or, last, "exit STATUS". A line "retry REASON" says that
 * the command can be sent again to the same path, where a new process answers. A failure follows
 * it.
 */
#pragma once

#include <stdbool.h>
#include <stdint.h>

enum { REQUEST_BYTES_MAX = 1024 };

enum command {
    COMMAND_STATUS,
    COMMAND_CHANNELS,
    COMMAND_RELOAD,
    COMMAND_UPGRADE,
    COMMAND_DRAIN,
    COMMAND_RESUME,
    COMMAND_STOP,
    COMMAND_KILL,
};

struct request {
    enum command command;
    bool json, wait;
    const char *service, *upstream;      /* NULL if not given. */
    int64_t quiet_period_ms, timeout_ms; /* -1 if not given. */
    int64_t channel_id;
};

/* Cuts up `line`, which `request` then points into. Returns NULL, or what is wrong with it. */
const char *request_parse(char *line, struct request *request);
