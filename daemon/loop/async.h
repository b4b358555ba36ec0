/*
 * An internal task that any thread can ask for, any number of times, with no allocation and no
 * failure. As with uv_async_t, sends that come before it runs count as one, so `on_async` must look
 * at the state to see what changed. Unlike uv_async_t, it keeps its place among the loop's tasks,
 * and may be sent after the loop has ended.
 */
#pragma once

#include "loop/loop.h"

struct async {
    struct task task;
    struct loop *loop;
    void (*on_async)(struct async *async);
    pthread_mutex_t sending;
    atomic_bool pending;
};

void async_init(struct async *async, struct loop *loop, void (*on_async)(struct async *async));

/* `on_async` runs before any task that is posted after this. Does nothing after the loop's end. */
void async_send(struct async *async);
