/*
 * The workers' half of sending channels to another process. One thread, the courier, drives it.
 *
 * The workers freeze and pack each channel of a movable service as soon as it has no work in
 * progress. A frozen channel keeps its sockets and its state untouched until the courier gives the
 * verdict, and its service's tasks on that worker wait, since they could not write to it. So a
 * hand-over that is called off loses nothing.
 */
#pragma once

#include "handover/batch.h"

/* A parcel, whose descriptors are only lent, and the frozen channels that it stands for. */
struct consignment {
    struct mail mail; /* The courier may use its link until the verdict. */
    struct parcel parcel;
    struct worker *worker;
    struct channel *channels[PARCEL_FDS_MAX];
    size_t channel_count;
    bool moved;
};

/* Call it once nothing is being accepted. */
void departure_begin(void);

/* The next consignment; NULL at the deadline, or once every worker has packed what it could. */
struct consignment *departure_take_ready(uint64_t deadline_ms);

/* Waits for a consignment of channels whose work has ended since. */
struct consignment *departure_take_late(void);

/* Lets go of the channels if they have moved, and otherwise thaws them. Frees the consignment. */
void departure_decide(struct consignment *consignment, bool moved);

/* Returns whether every consignment so far has had its verdict. */
bool departure_wait(uint64_t deadline_ms);

/* Waits until the workers have let go of the channels that have moved. Not for a worker. */
void departure_catch_up(uint64_t deadline_ms);

/* Every channel that the courier has not taken stays. */
void departure_call_off(void);

/* For the worker of a channel that has just been adopted: it moves on if the others have. */
void departure_include(struct channel *channel);

/* For the job of a channel that is leaving. */
void departure_try(struct channel *channel);
