/* `lullctl kill`, within one process. Any thread but a loop's. */
#pragma once

#include <stdbool.h>
#include <stdint.h>

/*
 * Resets the channel that has that id in listing.h, if there is one and it is not in the middle of
 * a move, and returns whether it has. Waits that long for each worker.
 */
bool kill_channel(uint64_t id, uint64_t timeout_ms);
