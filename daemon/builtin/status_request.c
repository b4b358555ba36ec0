#include "builtin/status_request.h"

#include <string.h>
#include <strings.h>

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

/* Takes `prefix`, in any letter case, off the front of `rest` if it is there. */
static bool skip_prefix(struct bytes *rest, const char *prefix)
{
    size_t size = strlen(prefix);
    if (rest->size < size || strncasecmp(rest->data, prefix, size) != 0)
        return false;
    *rest = (struct bytes){rest->data + size, rest->size - size};
    return true;
}

/* The path of "/path?query" or of "http://host/path?query". */
static struct bytes path_of(struct bytes target)
{
    struct bytes path = split(&target, '?');
    if (!skip_prefix(&path, "http://") && !skip_prefix(&path, "https://"))
        return path;
    const char *slash = memchr(path.data, '/', path.size);
    if (!slash)
        return (struct bytes){"/", 1};
    return (struct bytes){slash, path.size - (size_t)(slash - path.data)};
}

static enum http_route find_route(struct bytes line, bool *head_only)
{
    struct bytes method = split(&line, ' '), target = split(&line, ' ');
    if (method.size == 0 || target.size == 0 ||
        !(equals(line, "HTTP/1.0") || equals(line, "HTTP/1.1")))
        return HTTP_BAD_REQUEST;
    *head_only = equals(method, "HEAD");
    bool is_options = equals(method, "OPTIONS");
    if (!*head_only && !is_options && !equals(method, "GET"))
        return HTTP_BAD_METHOD;

    /* "OPTIONS /" is HAProxy's default check, and "OPTIONS *" asks about the server as a whole. */
    struct bytes path = path_of(target);
    if (equals(path, "/healthz") || (is_options && (equals(path, "/") || equals(path, "*"))))
        return HTTP_HEALTH;
    if (equals(path, "/readyz"))
        return HTTP_READY;
    return equals(path, "/metrics") ? HTTP_METRICS : HTTP_NOT_FOUND;
}

bool http_read_line(struct http_request *request, struct bytes line)
{
    if (request->lines == 0 && line.size == 0 &&
        request->leading_empty_lines++ < HTTP_LEADING_EMPTY_LINES_MAX)
        return false; /* RFC 9112, section 2.2. */
    if (request->lines++ == 0)
        request->route = find_route(line, &request->head_only);
    else if (line.size == 0)
        return true;
    else if (request->lines > 1 + HTTP_HEADERS_MAX)
        request->route = HTTP_BAD_REQUEST;
    return request->route == HTTP_BAD_REQUEST;
}
