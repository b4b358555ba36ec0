/* The tracker for WebSocket. */
#include "tracker.h"

static void check(struct bytes input)
{
    check_tracker(PROTOCOL_HTTP,
                  BYTES("GET / HTTP/1.1\r\n\r\n^uHTTP/1.1 101 \r\nUpgrade: websocket\r\n\r\n"),
                  input);
}
