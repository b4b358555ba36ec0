/*
 * Threads for blocking work. Any thread.
 *
 * This is not libuv's pool, because exit() joins that one and so would wait for stuck work. Threads
 * start when needed and are never joined. From submission to completion a piece of work counts as
 * one pending task of its loop, which bounds the queue and makes the drain wait for it.
 */
#pragma once

#include "loop/loop.h"

struct offload {
    struct mail completion; /* A task, run on the loop after `work`. */
    void (*work)(struct offload *offload);
    bool abandoned; /* Set if `work` called exit() instead of returning. */
    struct loop *loop;
};

void offload_set_thread_limit(size_t limit);

/* Returns 0, or a negative errno as loop_post() does. */
int offload_submit(struct loop *loop, struct offload *offload);

/* Waits until no thread is inside `work`. Returns how many still are at the deadline. */
size_t offload_wait(uint64_t deadline_ms);

/* For a thread that called exit(): completes the work that it was in, if any, as abandoned. */
void offload_abandon_current(void);
