/*
 * Hand-over format 1, whose values have fixed places and no tags. The rest of lulld speaks only
 * format 2, and wire.c translates for a process or a carrier of the first release. Pure functions.
 */
#pragma once

#include "handover/format.h"

/* Each appends to `out`. Returns 0, -EBADMSG, -ENOMEM, or -ENOTSUP if format 1 cannot say it. */
int format1_decode(enum message message, struct bytes records, struct buffer *out);
int format1_encode(enum message message, struct bytes fields, struct buffer *out);
