/*
 * A container ends with its PID 1. So after an upgrade, a lulld that is PID 1 stays as the minder:
 * it forwards signals to whichever process is the daemon now, and exits with that one's status.
 */
#pragma once

#include <stdbool.h>
#include <sys/types.h>

/* Before any thread starts. Never returns in a process that minder_take_over() made. */
void minder_prepare(int argc, char **argv);

/* Tells the minder, if there is one, which process is the daemon now. Any thread. */
void minder_promote(pid_t successor);

/* In PID 1, the process that signals are meant for; otherwise, and before an upgrade, 0. */
pid_t minder_ward(void);

/* Replaces this process, which has finished its drain, with a bare minder. */
_Noreturn void minder_take_over(void);
