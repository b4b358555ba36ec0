/*
 * The relay passes bytes between a channel's client and its connected upstream, and shows them to a
 * tracker. The channel's worker only.
 *
 * One side is read only while the other has no unsent output, so a relay holds at most one read in
 * each direction. The end of a stream, clean or not, is passed on after the bytes before it.
 */
#pragma once

#include "channel/channel.h"
#include "protocol/tracker.h"

/* To begin, set the first two and zero the rest. */
struct relay {
    const struct tracker *tracker;
    void *tracker_state;
    uint8_t splices[DIRECTIONS]; /* How many reads are still to use splice(). */
    bool finishing; /* A drain has sent the upstream a FIN, and waits for it to close. */
};

/* As the functions of struct channel_ops, for a channel whose `upstream` is connected. */
void relay_pump(struct relay *relay, struct channel *channel);
enum wait relay_waits_for(const struct relay *relay, const struct channel *channel);
void relay_finish(struct relay *relay, struct channel *channel);
