/*
 * Threads for blocking work. Any thread.
 *
 * This is not libuv's pool, because exit() joins that one and so would wait for stuck work. Threads
 * start when needed and are never joined. From submission to completion a piece of work counts as
 * one pending task of its loop, which bounds the queue and makes the drain wait for it.
 *
 * The queues take turns. One that has no work running may exceed the limit on threads by one, so
 * that work which is stuck holds up only its own queue.
 */
#pragma once

#include "loop/loop.h"

struct offload_queue {
    struct list link, waiting;
    size_t admitted; /* Running, or about to. */
};

struct offload {
    struct task completion; /* A task, run on the loop after `work`. */
    void (*work)(struct offload *offload);
    bool abandoned; /* Set if `work` called exit() instead of returning. */
    struct loop *loop;
    struct offload_queue *queue;
};

void offload_queue_init(struct offload_queue *queue);

void offload_set_thread_limit(size_t limit);

/* Returns 0, or a negative errno as loop_post() does. */
int offload_submit(struct offload_queue *queue, struct loop *loop, struct offload *offload);

/* Waits until no thread is inside `work`. Returns how many still are at the deadline. */
size_t offload_wait(uint64_t deadline_ms);

/* Whether the calling thread is inside some `work`. */
bool offload_is_current(void);

/* For a thread that called exit(): completes the work that it was in, if any, as abandoned. */
void offload_abandon_current(void);
