/* The tracker for Redis. */
#include "tracker.h"

static void check(struct bytes input)
{
    check_tracker(PROTOCOL_REDIS, BYTES(""), input);
}
