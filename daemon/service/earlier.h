/*
 * What earlier processes still drain after an upgrade, as they last reported it. Any thread, and
 * nothing here waits, so the metrics may ask from a loop.
 */
#pragma once

#include "service/snapshot.h"

/* Takes over `snapshot`, in place of the last. An empty one says that none of them is left. */
void earlier_set(struct snapshot *snapshot);

/* The latest report is overdue, so it may lack channels. */
void earlier_mark_incomplete(void);

/* The later processes have died, so these can no longer report. All channels stay listed. */
void earlier_keep_oldest(size_t count);

void earlier_add_to(struct snapshot *snapshot);

/* Without background services. */
size_t earlier_channels(void);

/* Whether they may have channels of a service of that name. */
bool earlier_uses(const char *name);
size_t earlier_upstream_users(const char *name, const char *upstream);

void earlier_add_losses(struct earlier_losses more);
struct earlier_losses earlier_losses(void);
