/*
 * Syslog over TCP, as RFC 6587 finds senders to frame it, which may change with every message. Pure
 * functions.
 *
 * A count and a space, if "<" and a digit follow, begin a message of that many bytes. Anything else
 * is a message up to LF, CRLF, NUL or the end of the stream. No input is an error, so no message
 * ends the stream for those after it.
 */
#pragma once

#include "lull.h"
#include "protocol/framing.h"

/* In `scan->state`, which is otherwise how many bytes of a truncated message are still to come. */
#define SYSLOG_SKIPS_TO_TRAILER UINT32_MAX

/*
 * As framing_next(), with `scan` kept for the whole stream. `ended` says that the stream has ended
 * cleanly after `input`.
 */
enum frame_result syslog_next(const struct framing *framing, struct bytes input, bool ended,
                              struct lull_scan *scan, struct frame *frame);
