#include "builtin/status.h"

#include <errno.h>

#include "builtin/metrics.h"
#include "builtin/status_request.h"
#include "module/settings.h"
#include "service/worker.h"

enum { LINE_BYTES_MAX = 8192, OUTPUT_BYTES_MAX = 64 * 1024 * 1024 };

/* Writes the body, and returns the status. */
static const char *serve(enum http_route route, struct buffer *body)
{
    switch (route) {
    case HTTP_HEALTH: {
        bool unready = workers.unready;
        buffer_printf(body, unready ? "stopping\n" : "ok\n");
        return unready ? "503 Service Unavailable" : "200 OK";
    }
    case HTTP_METRICS:
        metrics_write(body);
        return "200 OK";
    case HTTP_NOT_FOUND:
        buffer_printf(body, "try /healthz or /metrics\n");
        return "404 Not Found";
    case HTTP_BAD_METHOD:
        buffer_printf(body, "use GET or HEAD\n");
        return "405 Method Not Allowed";
    default:
        buffer_printf(body, "not an HTTP/1 request of at most %d headers\n", HTTP_HEADERS_MAX);
        return "400 Bad Request";
    }
}

static void on_message(lull_channel *channel, const void *data, size_t size)
{
    struct http_request *request = lull_channel_state(channel);
    if (!http_read_line(request, (struct bytes){data, size}))
        return;

    struct buffer head = {0}, body = {0};
    const char *status = serve(request->route, &body);
    buffer_printf(&head,
                  "HTTP/1.1 %s\r\nContent-Type: text/plain;%s charset=utf-8\r\n"
                  "Content-Length: %zu\r\nAllow: GET, HEAD\r\nConnection: close\r\n\r\n",
                  status, request->route == HTTP_METRICS ? " version=0.0.4;" : "",
                  buffer_size(&body));
    if (head.failed || body.failed)
        lull_abort(channel);
    lull_write(channel, buffer_data(&head), buffer_size(&head));
    lull_write(channel, buffer_data(&body), request->head_only ? 0 : buffer_size(&body));
    lull_close(channel);
    buffer_free(&head);
    buffer_free(&body);
}

static int on_save(lull_channel *channel)
{
    const struct http_request *request = lull_channel_state(channel);
    uint8_t state[] = {(uint8_t)request->lines, (uint8_t)request->route, request->head_only};
    return lull_save(channel, state, sizeof state);
}

static int on_restore(lull_channel *channel, const void *data, size_t size)
{
    const uint8_t *state = data;
    if (size != 3 || state[1] > HTTP_METRICS)
        return -EBADMSG;
    *(struct http_request *)lull_channel_state(channel) =
        (struct http_request){state[0], state[1], state[2]};
    return 0;
}

const struct lull_module status_module = {
    .version = LULL_VERSION,
    .name = "status",
    .flags = LULL_FRAMED,
    .channel_size = sizeof(struct http_request),
    .on_message = on_message,
    .on_save = on_save,
    .on_restore = on_restore,
};

static void set_limits(const struct service_config *service, struct reader *reader,
                       struct config_setting_t *group)
{
    (void)reader, (void)group;
    *(struct module_settings *)service->settings = (struct module_settings){
        .framing = {.type = FRAMING_LINE, .max_message_bytes = LINE_BYTES_MAX},
        .max_output_bytes = OUTPUT_BYTES_MAX};
}

/* It takes no keys of its own, and answers probes to the very end of a stop. */
const struct handler status_handler = {
    .background = true,
    .settings = (const struct setting[]){{0}},
    .settings_size = sizeof(struct module_settings),
    .check = set_limits,
};
