/* The tracker for PostgreSQL. */
#include "tracker.h"

static void check(struct bytes input)
{
    check_tracker(PROTOCOL_POSTGRESQL, BYTES(""), input);
}
