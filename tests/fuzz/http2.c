/* The tracker for HTTP/2. */
#include "tracker.h"

static void check(struct bytes input)
{
    check_tracker(PROTOCOL_HTTP, BYTES("PRI * HTTP/2.0\r\n\r\nSM\r\n\r\n"), input);
}
