/*
 * The supervisor: a thread outside every loop, which runs no module's code. It reads the signals,
 * keeps systemd informed, and ends the process at the deadline whatever is stuck. Until then it
 * never blocks.
 */
#pragma once

/* Returns 0 or a negative errno. */
int supervisor_start(void);

/* The loops run, so from now on the watchdog is fed only while all of them are alive. */
void supervisor_watch_loops(void);
