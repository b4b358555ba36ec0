/* As much of an HTTP/1 request as the status handler needs, read line by line. Pure functions. */
#pragma once

#include "base/record.h"

enum { HTTP_HEADERS_MAX = 100, HTTP_LEADING_EMPTY_LINES_MAX = 8 };

/* The numbers are part of the hand-over format. */
enum http_route {
    HTTP_BAD_REQUEST,
    HTTP_BAD_METHOD,
    HTTP_NOT_FOUND,
    HTTP_HEALTH,
    HTTP_METRICS,
    HTTP_READY
};

/* All zeroes at first. */
struct http_request {
    unsigned leading_empty_lines; /* Not saved, so a hand-over allows as many again. */
    unsigned lines;               /* From the request line on. */
    enum http_route route;
    bool head_only;
    uint64_t asked_ms; /* For the handler: set while the answer waits for health checks. */
};

/* Takes one line, without its ending. Returns true once the request can be answered. */
bool http_read_line(struct http_request *request, struct bytes line);
