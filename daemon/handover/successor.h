/* The new process, as the old one starts and ends it. One thread at a time. */
#pragma once

#include <stdbool.h>
#include <stdint.h>
#include <sys/types.h>

/* The successor's environment names its end of the wire, and the range of versions on offer. */
#define SUCCESSOR_FD_VARIABLE "LULLD_UPGRADE_FD"
#define SUCCESSOR_OLDEST_VARIABLE "LULLD_HANDOVER_VERSION"

#define SUCCESSOR_NEWEST_VARIABLE "LULLD_HANDOVER_NEWEST"

struct successor {
    pid_t child; /* What was started; 0 once it is reaped. */
    pid_t pid;   /* What answered, which may be the child's child; 0 until then. */
    int status;  /* The child's, as waitpid() gives it. */
};

/* Returns this end of the wire, or a negative errno. */
int successor_start(struct successor *successor, const char *binary, char *const argv[]);

/* False also if `cancel_fd`, which may be -1, becomes readable first. Any thread. */
bool successor_exits_within(pid_t pid, uint64_t timeout_ms, int cancel_fd);

/* If the successor is the child's child, waits a moment for the child to go. */
void successor_orphan(struct successor *successor);

/* Gives it that long to exit, or until `cancel_fd` is readable; then kills it and waits. */
void successor_end(struct successor *successor, uint64_t grace_ms, int cancel_fd);
