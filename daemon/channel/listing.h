/*
 * The rows of `lullctl channels`. They are kept as fields (base/field.h), so that an earlier
 * process can send its own along.
 */
#pragma once

#include <sys/types.h>

#include "channel/channel_ops.h"
#include "config/config.h"

struct channel_row {
    pid_t pid;
    uint64_t worker;
    char stuck_in[32]; /* Unless it is empty, the row stands for a worker that did not answer. */
    char service[SERVICE_NAME_SIZE], peer[ENDPOINT_TEXT_SIZE], waiting_for[WAIT_TEXT_SIZE];
    char upstream[TARGET_TEXT_SIZE]; /* Empty if it has none. */
    uint64_t age_ms, idle_ms, unsent_bytes;
    uint64_t id; /* 0 if it has no socket yet, or its process is of a release without ids. */
};

/* Adds this process's rows, waiting that long for each worker. Any thread but a loop's. */
void listing_collect(struct buffer *rows, uint64_t timeout_ms);

/* Reads a row. Returns false at the end, or if the rest is malformed. */
bool listing_next(struct record *rows, struct channel_row *row);
