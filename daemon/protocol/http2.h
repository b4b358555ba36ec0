/*
 * The tracker for HTTP/2 (RFC 9113), and so for gRPC. It reads frame headers, and decodes no HPACK.
 *
 * A safe point is where no stream is open and no frame or header block is half relayed. The goodbye
 * is a GOAWAY with the highest possible id, and a PING. The answer to that proves that the client
 * has seen the GOAWAY. Once its streams have ended, a second GOAWAY names the last that was
 * relayed, so the client knows that any later one was never run.
 *
 * New streams are relayed for as long as others are open, even after last call, because dropping
 * one HEADERS frame would corrupt the header compression of all the rest.
 */
#pragma once

#include "protocol/tracker.h"

#define HTTP2_PREFACE_LINE "PRI * HTTP/2.0"
#define HTTP2_PREFACE HTTP2_PREFACE_LINE "\r\n\r\nSM\r\n\r\n"

enum {
    HTTP2_STREAMS_MAX = 1024,
    /* For start(), after an HTTP/1 Upgrade. Otherwise it takes how much of the preface has passed.
     */
    HTTP2_START_UPGRADED = 256,
};

extern const struct tracker http2_tracker;
