/*
 * The whole daemon: this process's services, and what earlier processes still drain. Any thread,
 * and nothing here waits.
 */
#pragma once

#include "service/snapshot.h"

/*
 * Fills an empty snapshot with the listed services, those that are gone and still have channels,
 * and the names that are gone altogether and whose counters show a loss.
 */
void overview_take(struct snapshot *snapshot);

/* Open connections, without those of background services. */
size_t overview_channels(void);

/* For channels whose process has ended, or is about to, without closing them. */
void overview_count_as_cut(const struct snapshot *snapshot);
