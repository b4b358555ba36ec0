/*
 * The tracker for Redis, over resp.h.
 *
 * A safe point is where every command has its reply, and no MULTI or WATCH is open. A blocked
 * command is still owed its reply. Published messages, pushes and MONITOR's lines are not replies,
 * so there is a safe point between any two. There is no goodbye but the FIN, since clients take an
 * unasked error badly. It gives up on replication.
 */
#pragma once

#include "protocol/tracker.h"

extern const struct tracker redis_tracker;
