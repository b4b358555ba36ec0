/*
 * Waiting out a lack of memory or descriptors, for the few steps whose failure would cost more than
 * one connection or one command. It blocks, so it is not for a loop's thread.
 */
#pragma once

#include <errno.h>
#include <poll.h>
#include <stdbool.h>

#include "base/clock.h"

enum { SHORTAGE_RETRY_MS = 20, SHORTAGE_TIMEOUT_MS = 1000 };

static inline uint64_t shortage_deadline_ms(void)
{
    return clock_now_ms() + SHORTAGE_TIMEOUT_MS;
}

/* Whether to try again after `result`, 0 or a negative errno. If so, it has paused for a moment. */
static inline bool shortage_wait(int result, uint64_t deadline_ms)
{
    bool may_pass =
        result == -ENOMEM || result == -ENOBUFS || result == -EMFILE || result == -ENFILE;
    if (!may_pass || clock_now_ms() >= deadline_ms)
        return false;
    poll(NULL, 0, SHORTAGE_RETRY_MS);
    return true;
}
