#include "builtin/status_request.h"

#include <string.h>

static bool equals(struct bytes bytes, const char *text)
{
    return bytes.size == strlen(text) && memcmp(bytes.data, text, bytes.size) == 0;
}

/* Returns what comes before the separator, and leaves in `rest` what comes after. */
static struct bytes split(struct bytes *rest, char separator)
{
    const char *found = memchr(rest->data, separator, rest->size);
    struct bytes first = {rest->data, found ? (size_t)(found - rest->data) : rest->size};
    size_t used = first.size + (found != NULL);
    *rest = (struct bytes){rest->data + used, rest->size - used};
    return first;
}

static enum http_route find_route(struct bytes line, bool *head_only)
{
    struct bytes method = split(&line, ' '), target = split(&line, ' ');
    if (method.size == 0 || target.size == 0 ||
        !(equals(line, "HTTP/1.0") || equals(line, "HTTP/1.1")))
        return HTTP_BAD_REQUEST;
    *head_only = equals(method, "HEAD");
    if (!*head_only && !equals(method, "GET"))
        return HTTP_BAD_METHOD;

    struct bytes path = split(&target, '?');
    if (equals(path, "/healthz"))
        return HTTP_HEALTH;
    if (equals(path, "/readyz"))
        return HTTP_READY;
    return equals(path, "/metrics") ? HTTP_METRICS : HTTP_NOT_FOUND;
}

bool http_read_line(struct http_request *request, struct bytes line)
{
    if (request->lines++ == 0)
        request->route = find_route(line, &request->head_only);
    else if (line.size == 0)
        return true;
    else if (request->lines > 1 + HTTP_HEADERS_MAX)
        request->route = HTTP_BAD_REQUEST;
    return request->route == HTTP_BAD_REQUEST;
}
