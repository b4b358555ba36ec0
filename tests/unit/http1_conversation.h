/* Makes up valid HTTP/1 conversations, for conversation.h. */
#pragma once

#include "conversation.h"

enum body { BODY_NONE, BODY_SIZED, BODY_CHUNKED, BODY_EVENTS };

static inline enum body any_body(enum body first, enum body last)
{
    return (enum body)(first + random_below(last - first + 1));
}

static inline void put_other_headers(void)
{
    const char *long_header =
        "Cookie: a-value-that-is-much-longer-than-what-is-kept-of-a-line; Content-Length: 9";
    while (one_in(2))
        put("%s\r\n", ANY_OF("Host: example.org", "Connection: keep-alive", "connection:Keep-Alive",
                             "A:", "Content-Length-Hint: 7", "X-Transfer-Encoding: chunked",
                             "Content-Type: text/plain", "Connection-Id: 4", long_header));
}

static inline void put_headers(enum body body, size_t size)
{
    put_other_headers();
    if (body == BODY_SIZED)
        put("%s%zu\r\n", ANY_OF("Content-Length: ", "content-length:", "CONTENT-LENGTH: \t0"),
            size);
    if (body >= BODY_CHUNKED)
        put("%s\r\n", ANY_OF("Transfer-Encoding: chunked", "transfer-encoding:Chunked ",
                             "Transfer-Encoding: gzip, chunked"));
    put_other_headers();
    if (body == BODY_EVENTS)
        put("Content-Type: text/event-stream\r\n");
    put("\r\n");
}

static inline void put_body(enum body body, size_t size)
{
    if (body == BODY_SIZED)
        put_payload(size);
    if (body < BODY_CHUNKED)
        return;
    while (!one_in(3)) {
        const char *event = ANY_OF("data: 1\n\n", "data: 2\r\n", "\r\n", ": alive\n", "da");
        size = body == BODY_EVENTS ? strlen(event) : 1 + any_size();
        put(one_in(2) ? "%zx%s\r\n" : "%04zX%s\r\n", size, ANY_OF("", "", ";a=b", ";q=\"1;2\""));
        if (body == BODY_EVENTS)
            put("%s", event);
        else
            put_payload(size);
        put("\r\n");
    }
    put("0\r\n%s\r\n", ANY_OF("", "", "Checksum: 1\r\n", "A: 1\r\nB: 2\r\n"));
}

static inline void make_http1_exchange(void)
{
    const char *method = ANY_OF("GET", "HEAD", "POST", "PUT", "M-SEARCH");
    enum body body = method[0] == 'P' ? any_body(BODY_SIZED, BODY_CHUNKED) : BODY_NONE;
    size_t size = any_size();
    bool has_body = body == BODY_CHUNKED || (body == BODY_SIZED && size > 0);
    made.requests++;
    begin_request(1 + has_body);
    put("%s /%s HTTP/1.1\r\n", method,
        ANY_OF("", "a?b=c", "a/path/that/is/much/longer/than/what/is/kept/of/a/line/of/text"));
    put_headers(body, size);
    int head = made.last[TO_UPSTREAM];
    if (one_in(4)) {
        begin_answer(TO_CLIENT, 0);
        put("HTTP/1.1 %s\r\n\r\n", ANY_OF("100 Continue", "103 Early Hints\r\nLink: </a>"));
    }
    if (has_body) {
        begin_request(-1);
        put_body(body, size);
    }

    const char *status = ANY_OF("200 OK", "200 ", "404 Not Found", "204 No Content", "304 Same");
    bool is_bare =
        strcmp(method, "HEAD") == 0 || !strncmp(status, "204", 3) || !strncmp(status, "304", 3);
    body = is_bare ? any_body(BODY_NONE, BODY_CHUNKED)
                   : any_body(BODY_SIZED, one_in(3) ? BODY_EVENTS : BODY_CHUNKED);
    size = any_size();
    begin_message(TO_CLIENT, -1, one_in(4) ? head : made.last[TO_UPSTREAM]);
    put("HTTP/1.1 %s\r\n", status);
    put_headers(body, size);
    put_body(is_bare ? BODY_NONE : body, size);
}

static inline void make_http1_conversation(void)
{
    for (size_t left = 1 + random_below(5); left > 0; left--)
        make_http1_exchange();
}
