/*
 * The tracker for HTTP/1.0 and 1.1 (RFC 9112). It hands over to http2.h or websocket.h when a
 * connection changes to one of those.
 *
 * A safe point is where every request is whole and has its whole final response. The goodbye is
 * "Connection: close" on the last response that is owed. Where the framing is ambiguous it gives
 * up, since the upstream may read it another way.
 */
#pragma once

#include "protocol/tracker.h"

extern const struct tracker http1_tracker;
