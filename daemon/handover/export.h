/*
 * The workers' half of sending channels to another process. One thread, the late sender, drives it.
 *
 * The workers freeze and pack each channel of a movable service as soon as it has no work in
 * progress. A frozen channel keeps its sockets and its state untouched until the late sender gives
 * the verdict, and its service's tasks on that worker wait, since they could not write to it. So a
 * hand-over that is called off loses nothing.
 */
#pragma once

#include "handover/batch.h"

/* A batch, whose descriptors are only lent, and the frozen channels that it stands for. */
struct export_batch {
    struct task task; /* The late sender may use its link until the verdict. */
    struct batch batch;
    struct worker *worker;
    struct channel *channels[BATCH_FDS_MAX];
    size_t channel_count;
    bool moved;
};

/* Call it once nothing is being accepted. */
void export_begin(void);

/* The next batch; NULL at the deadline, or once every worker has packed what it could. */
struct export_batch *export_take_ready(uint64_t deadline_ms);

/* Waits for a batch of channels whose work has ended since. */
struct export_batch *export_take_late(void);

/* Lets go of the channels if they have moved, and otherwise thaws them. Frees the batch. */
void export_decide(struct export_batch *export_batch, bool moved);

/* Returns whether every batch so far has had its verdict. */
bool export_wait(uint64_t deadline_ms);

/* Waits until the workers have let go of the channels that have moved. Not for a worker. */
void export_catch_up(uint64_t deadline_ms);

/* Every channel that the late sender has not taken stays. */
void export_call_off(void);

/* For the worker of a channel that has just been adopted: it moves on if the others have. */
void export_include(struct channel *channel);

/* For the job of a channel that is leaving. */
void export_try(struct channel *channel);
