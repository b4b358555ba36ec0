/*
 * The pid file and the control socket. For the main thread; any may remove them.
 *
 * Each is made under a draft name and renamed into place, so a reader finds the old process's file
 * or the new one's, whole. A file that a live process holds is replaced only if that is the
 * predecessor, and then only by run_files_publish().
 */
#pragma once

#include "config/config.h"

/* Returns 0, or a negative errno after adding a line to `problems`. */
int run_files_claim(const struct config *config, pid_t predecessor, struct buffer *problems);
void run_files_publish(void);

/* The listening control socket, or -1. */
int run_files_control_fd(void);

/* Removes those that are still this process's. */
void run_files_remove(void);

/* Calls off the removal, which could take a file that a successor is just putting in place. */
void run_files_leave_behind(void);
