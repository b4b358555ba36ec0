/* What each signal does. They are blocked everywhere and read here, so none interrupts a thread. */
#pragma once

#include <stdbool.h>
#include <sys/types.h>

/* What SIGHUP, SIGUSR2 and the restart signal do. Each runs on a thread of its own. */
struct signal_actions {
    void (*reload)(void), (*upgrade)(void), (*restart)(void);
};

/* Returns a descriptor that is readable while a signal is pending, or a negative errno. */
int signals_open(const struct signal_actions *actions);

/* Never blocks. On return, each signal sent before the call has had its effect. Any thread. */
void signals_handle_pending(void);

/* Whether a stop or a restart has been asked for by now. */
bool signals_ask_to_end(void);

/* At the end of an upgrade: has the successor do the reload or the restart that waits behind it. */
void signals_pass_on(pid_t successor);

/* Leaves all later signals pending, for pid1_exec(). */
void signals_close(void);
