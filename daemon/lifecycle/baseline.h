/*
 * What had been counted when each drain by `lullctl` began, so that a `drain --wait` can say what
 * that drain has cost, however late it asks. For the running admin op (admin_op.h).
 */
#pragma once

#include "service/counters.h"

struct baseline {
    struct totals service, process;
    bool is_shared; /* Services that have left the config may have had channels to the upstream. */
};

/*
 * Call it just before draining. Gives the baseline of the drain that is in force, or else takes a
 * new one. `upstream` may be NULL. Returns 0 or -ENOMEM.
 */
int baseline_take(const char *service, const char *upstream, struct baseline *baseline);

/* After a hand-over, once its counts have come: the drains that it brought count from here. */
void baseline_take_inherited(void);
