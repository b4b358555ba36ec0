/*
 * Admin ops (administrative operations): the start-up, a reload, an upgrade, a restart, and
 * draining or resuming a service. They change the set of services and may block, so they run one at
 * a time, each on a thread outside the loops.
 */
#pragma once

#include <stdint.h>

/*
 * Waits for this thread's turn. `name` completes "stuck: ". Returns 0; -ESHUTDOWN once a stop has
 * been requested; or -ETIMEDOUT.
 */
int admin_op_begin(const char *name, uint64_t deadline_ms);

/* Before a step that may block: says what to name in the log if another admin op has to wait. */
void admin_op_note_step(const char *doing, const char *subject);

/* Does nothing unless the calling thread has the turn. */
void admin_op_end(void);

/* Around a call to a module: what to undo if that calls exit(), and so never returns; or NULL. */
void admin_op_set_undo(void (*undo)(void *), void *arg);

/* For a thread that called exit(): undoes that, and ends its admin op, if any. */
void admin_op_abandon_current(void);

/* Waits until no admin op runs. Returns NULL, or the name of the one that does at the deadline. */
const char *admin_op_wait(uint64_t deadline_ms);
