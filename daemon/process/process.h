/* The command line, and the state that a process inherits. Set up before any thread starts. */
#pragma once

#include <signal.h>
#include <stdbool.h>
#include <stdint.h>

/* The unit's RestartKillSignal, and the signal by which pid1_promote() names a successor. */
#define SIGNAL_RESTART SIGRTMIN
#define SIGNAL_SUCCESSOR (SIGRTMIN + 1)

extern struct process {
    char **argv;
    const char *binary;      /* The path that it was started from, with links unresolved. */
    const char *config_path; /* NULL for the defaults. */
    bool check_only, keeps_pid;
    sigset_t signals; /* Blocked in every thread, to be read from a descriptor. */
    uint64_t started_ms;
} process;

/* Comes first, so that from here on no signal is fatal or lost. */
void process_prepare(char **argv);

/* Exits for --help, --version and a bad command line. */
void process_parse_arguments(int argc, char **argv);

/* Raises the limit on open files as far as it goes. */
void process_make_room_for_descriptors(void);

/* Forks. The parent exits, and the call returns in the child. */
void process_leave_parent(void);

/* Those that it may run on, or fewer if a quota lets it use fewer. */
unsigned process_count_cpus(void);
