/*
 * Taking turns at reading long messages while memory is short. One worker's thread only.
 *
 * A message frees its buffer only when it is whole. If hundreds grew side by side they would pass
 * `max_buffered` together, and be reset with nobody at fault. So only as many are read as a quarter
 * of the limit could hold in full, and the other senders wait. If those that have a turn stall,
 * everyone is let in, and the limit resets the stalled.
 */
#pragma once

#include "loop/reactor.h"

struct throttle;
struct worker;

/* One channel's place. */
struct throttle_turn {
    struct list link;
    struct job *job;      /* Queued when the turn comes. */
    uint32_t claim_bytes; /* 0 unless it is reading or waiting. */
    bool granted;
};

void throttle_init_worker(struct worker *worker);
struct throttle *throttle_of(const struct worker *worker);

/*
 * Whether to read more of a message of which `held_bytes` have arrived, and which may come to
 * `most_bytes`. If not, `job` is queued when its turn comes. A turn starts as all zeroes.
 */
bool throttle_may_read(struct throttle *throttle, struct throttle_turn *turn, struct job *job,
                       size_t held_bytes, size_t most_bytes);

/* Takes note of progress. */
void throttle_note_read(struct throttle *throttle, const struct throttle_turn *turn, size_t bytes);

/* The message is whole, or is not being read for some other reason. Safe to repeat. */
void throttle_leave(struct throttle *throttle, struct throttle_turn *turn);

static inline bool throttle_is_waiting(const struct throttle_turn *turn)
{
    return turn->claim_bytes > 0 && !turn->granted;
}
