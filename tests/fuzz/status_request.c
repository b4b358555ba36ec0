/* A request ends within its limit of lines, and takes the route that a regular expression gives. */
#include "builtin/status_request.h"

#include <regex.h>

#include "fuzz.h"
#include "protocol/framing.h"

#define METHOD "^(GET|HEAD|OPTIONS) "
#define ORIGIN "[Hh][Tt][Tt][Pp][Ss]?://[^ /?]*"
#define REST "(\\?[^ ]*)? HTTP/1\\.[01]$"

static const struct {
    const char *pattern;
    enum http_route route;
} rules[] = {
    {METHOD "(" ORIGIN ")?/healthz" REST, HTTP_HEALTH},
    {"^OPTIONS (\\*|/|" ORIGIN "/?)" REST, HTTP_HEALTH},
    {METHOD "(" ORIGIN ")?/readyz" REST, HTTP_READY},
    {METHOD "(" ORIGIN ")?/metrics" REST, HTTP_METRICS},
    {METHOD "[^ ]+ HTTP/1\\.[01]$", HTTP_NOT_FOUND},
    {"^[^ ]+ [^ ]+ HTTP/1\\.[01]$", HTTP_BAD_METHOD},
    {"^", HTTP_BAD_REQUEST},
};

static enum http_route expected_route(struct bytes line)
{
    static regex_t compiled[sizeof rules / sizeof *rules];
    static size_t compiled_count;
    char *text = malloc(line.size + 1);
    assert(text);
    for (size_t i = 0; i < line.size; i++)
        text[i] = (char)(line.data[i] ? line.data[i] : '%'); /* NUL is not special. */
    text[line.size] = '\0';

    size_t rule = 0;
    for (;; rule++) {
        if (rule == compiled_count)
            regcomp(&compiled[compiled_count++], rules[rule].pattern, REG_EXTENDED | REG_NOSUB);
        if (regexec(&compiled[rule], text, 0, NULL, 0) == 0)
            break;
    }
    free(text);
    return rules[rule].route;
}

static void check(struct bytes input)
{
    const struct framing framing = {.type = FRAMING_LINE, .max_message_bytes = 8192};
    struct http_request request = {0};
    enum http_route route = HTTP_BAD_REQUEST;
    struct frame frame;
    bool done = false;
    for (unsigned skipped = 0, headers = 0; !done;) {
        if (framing_next(&framing, input, &(size_t){0}, &frame) != FRAME_COMPLETE)
            return;
        input = (struct bytes){input.data + frame.size, input.size - frame.size};
        done = http_read_line(&request, frame.message);
        if (headers == 0 && frame.message.size == 0 && skipped++ < HTTP_LEADING_EMPTY_LINES_MAX) {
            assert(!done && request.lines == 0);
            continue;
        }
        if (headers == 0) {
            route = expected_route(frame.message);
            assert(route == HTTP_BAD_REQUEST ||
                   request.head_only == (memcmp(frame.message.data, "HEAD ", 5) == 0));
        } else if (frame.message.size > 0 && headers > HTTP_HEADERS_MAX) {
            route = HTTP_BAD_REQUEST;
        }
        assert(request.route == route);
        assert(done == (route == HTTP_BAD_REQUEST || frame.message.size == 0));
        headers++;
    }
}
