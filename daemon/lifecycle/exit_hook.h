/*
 * exit() on any thread starts the drain, and waits for it.
 *
 * The C library lets only one thread through exit(): an old one ends the process when a second
 * arrives, and a new one blocks the second for ever. So the first caller owns the exit and is the
 * one to finish it, and the hook is registered many times over so that later callers park in it.
 */
#pragma once

/* For the main thread, before any module starts. */
void exit_hook_install(void);

/* Puts the hook ahead of the atexit handlers that modules have added, so those follow the drain. */
void exit_hook_move_to_front(void);

/* For the main thread, after the drain. */
_Noreturn void exit_hook_finish(void);
