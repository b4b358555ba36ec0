/*
 * Sending channels to another process: the workers' half. One thread at a time drives it: first the
 * sender (sender.h), and then the late sender.
 *
 * The workers pack and freeze each channel of a movable service as soon as it has no work in
 * progress. A frozen channel keeps its sockets and its state untouched until export_decide(). Its
 * service's tasks on that worker wait too, since they could not write to it. So a hand-over that is
 * called off loses nothing.
 */
#pragma once

#include "handover/batch.h"

/* A batch, whose descriptors are only lent, and the frozen channels that it stands for. */
struct export_batch {
    struct task task; /* The sending thread may use its link until export_decide(). */
    struct batch batch;
    struct worker *worker;
    struct channel *channels[BATCH_FDS_MAX];
    size_t channel_count;
    bool moved;
};

/* A channel that needs a must-understand tag other than these will stay. */
void export_set_known_tags(const struct known_tags *known);
/* Call it once nothing is being accepted. */
void export_begin(void);

/* The next batch; NULL at the deadline, or once every worker has packed what it could. */
struct export_batch *export_take_ready(uint64_t deadline_ms);
/* Waits for a batch of channels whose work has ended since. */
struct export_batch *export_take_late(void);

/* Lets go of the channels if they have moved, and otherwise thaws them. Frees the batch. */
void export_decide(struct export_batch *frozen, bool moved);
/* Returns whether export_decide() has been called for every batch so far. */
bool export_wait(uint64_t deadline_ms);
/* Waits until the workers have let go of the channels that have moved. Not for a worker. */
void export_catch_up(uint64_t deadline_ms);
/* Every channel that has not been taken in a batch stays. */
void export_call_off(void);

/* On the worker of a channel that has just been imported: it leaves again if the others have. */
void export_include(struct channel *channel);
