/*
 * A container, or a supervisor such as runit, takes the exit of the process that it started for the
 * exit of the daemon. So after an upgrade that first process may stay as a bare parent: it forwards
 * signals to whichever process is the daemon now, and exits with that one's status.
 */
#pragma once

#include <stdbool.h>
#include <sys/types.h>

/* Call it right after process_prepare(). Never returns in a process that pid1_exec() made. */
void pid1_prepare(int argc, char **argv);

/* Decides whether this process is to stay, or finds the one that does. Before any thread starts. */
void pid1_start(bool is_successor, bool has_notify_socket);

/* Tells that parent, if there is one, which process is the daemon now. Any thread. */
void pid1_promote(pid_t successor);

/* In that parent, the process that signals are meant for; otherwise, and before an upgrade, 0. */
pid_t pid1_daemon(void);

/* Sends a signal on to that process. `code` is its si_code. */
void pid1_forward(int number, int code);

/* Replaces this process, which has finished its drain, with a fresh image that only does that. */
_Noreturn void pid1_exec(void);
