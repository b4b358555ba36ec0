/* The times of one drain: of the process, of a service, or of an upstream. Plain data. */
#pragma once

#include "config/settings.h"

/* All zeroes is no drain. */
struct drain_params {
    uint64_t start_ms, quiet_period_ms, timeout_ms, spread_ms;
};

static inline struct drain_params drain_params_make(const struct shutdown_times *times,
                                                    uint64_t now_ms)
{
    return (struct drain_params){.start_ms = now_ms,
                                 .quiet_period_ms = (uint64_t)times->quiet_period_ms,
                                 .timeout_ms = (uint64_t)times->timeout_ms,
                                 .spread_ms = (uint64_t)times->spread_ms};
}
