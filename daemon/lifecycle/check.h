/* Reading the config file, and `lulld --check`. For the main thread, or an admin op. */
#pragma once

#include "handover/receiver.h"

/* As config_load(), and logs the errors and what looks unsafe. */
int check_load_config(const struct config *running, struct buffer *problems,
                      struct config **config);

/*
 * The same for a new process, with its `inherited` listeners. A successor refuses a file
 * that has lost its services, as a reload does: taking over with it would drain them all.
 */
int check_load_first_config(const struct receiver *receiver, struct list *inherited,
                            struct buffer *problems, struct config **config);

/* The exit status for what those returned. */
int check_exit_status(int result);

/* Returns the exit status. Before a restart it tells the running process what it would take. */
int check_run(struct receiver *receiver);
