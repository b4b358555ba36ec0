/*
 * A chore that any thread can ask for, any number of times, with no allocation and no failure.
 * Rings that come before it runs count as one, so `on_ring` looks at the facts to see what changed.
 */
#pragma once

#include "loop/loop.h"

struct bell {
    struct mail mail;
    struct loop *loop;
    void (*on_ring)(struct bell *bell);
    atomic_bool rung;
};

void bell_init(struct bell *bell, struct loop *loop, void (*on_ring)(struct bell *bell));

/* Does nothing once the loop has shut down. */
void bell_ring(struct bell *bell);
