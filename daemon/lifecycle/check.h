/* Reading the config file, and `lulld --check`. For the main thread, or an errand (errand.h). */
#pragma once

#include "handover/taker.h"

/* As config_load(), and logs the errors and what looks unsafe. */
int check_load_config(const struct config *running, struct buffer *problems,
                      struct config **config);

/* The exit status for what that returned. */
int check_exit_status(int result);

/* Returns the exit status. Before a restart it tells the running process what it would take. */
int check_run(struct taker *taker);
