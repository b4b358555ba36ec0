/*
 * The tracker for WebSocket (RFC 6455), from the end of the HTTP handshake.
 *
 * A safe point is between whole messages in both directions. Whether a reply is owed cannot be
 * known, so the goodbye comes only at last call or after silence. It is a Close frame with code
 * 1012, "service restart", to each peer. The upstream gets it first, and its messages are relayed
 * until it answers, so that replies which were already on their way still arrive.
 */
#pragma once

#include "protocol/tracker.h"

enum { WEBSOCKET_CLOSE_WAIT_MS = 250 }; /* For the upstream's answer. */

extern const struct tracker websocket_tracker;
