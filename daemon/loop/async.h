/*
 * An internal task that any thread can ask for, any number of times, with no allocation and no
 * failure. Rings that come before it runs count as one, so `on_async` looks at the facts to see
 * what changed.
 */
#pragma once

#include "loop/loop.h"

struct async {
    struct task task;
    struct loop *loop;
    void (*on_async)(struct async *async);
    atomic_bool pending;
};

void async_init(struct async *async, struct loop *loop, void (*on_async)(struct async *async));

/* Does nothing once the loop has shut down. */
void async_send(struct async *async);
