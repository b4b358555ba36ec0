/* The tracker for HTTP/1. */
#include "tracker.h"

static void check(struct bytes input)
{
    check_tracker(PROTOCOL_HTTP, BYTES(""), input);
}
