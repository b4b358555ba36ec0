/* Running a function on a loop and waiting for it. From any thread but that loop's. */
#pragma once

#include "loop/loop.h"

/*
 * Runs `fn`, which must not block or call a module, as an internal task. Returns 0; -ESHUTDOWN; or
 * -ETIMEDOUT if it has not begun by the deadline, and then it never will. With CLOCK_NEVER it needs
 * no memory, so a stop can rely on it; otherwise it may also return -ENOMEM.
 */
int loop_call(struct loop *loop, void (*fn)(void *), void *arg, uint64_t deadline_ms);
