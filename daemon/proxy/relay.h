/*
 * The relay passes bytes between a channel's client and its connected upstream, and shows them to
 * its tracker, if it has one. The channel's worker only.
 *
 * One side is read only while the other has no unsent output, so a relay holds at most one read in
 * each direction. The end of a stream, clean or not, is passed on after the bytes before it.
 */
#pragma once

#include "channel/channel.h"
#include "protocol/tracking.h"

/* To begin, zero it and start or restore `tracking`. */
struct relay {
    struct tracking tracking;
    uint8_t splices[DIRECTIONS]; /* How many reads are still to use splice(). */
    /* A drain found it silent. With no tracker, the upstream has had a FIN and is to close next. */
    bool finishing;
    bool closing; /* Its tracker is at the end, and only the goodbyes are still to go. */
};

/* As the functions of struct channel_ops, for a channel whose `upstream` is connected. */
void relay_pump(struct relay *relay, struct channel *channel);
enum wait relay_waits_for(const struct relay *relay, const struct channel *channel);
const char *relay_describe_wait(const struct relay *relay, char text[WAIT_TEXT_SIZE]);
void relay_finish(struct relay *relay, struct channel *channel);
/* For any channel. Counts the requests that it leaves unanswered, unless it has been handed over.
 */
void relay_on_end(struct relay *relay, struct channel *channel);

static inline bool relay_is_followed(const struct relay *relay)
{
    return relay->tracking.tracker != NULL;
}
