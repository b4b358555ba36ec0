/*
 * A one-shot notice from a busy thread to a sleeping one. Any thread. Tripping an unarmed latch
 * costs one load. Arm it first and then look at the state, so that no change is missed.
 */
#pragma once

#include <stdatomic.h>
#include <stddef.h>

typedef void latch_fn(void);

struct latch {
    latch_fn *_Atomic on_trip;
};

static inline void latch_arm(struct latch *latch, latch_fn *on_trip)
{
    latch->on_trip = on_trip;
}

static inline void latch_trip(struct latch *latch)
{
    latch_fn *on_trip = latch->on_trip ? atomic_exchange(&latch->on_trip, NULL) : NULL;
    if (on_trip)
        on_trip();
}
