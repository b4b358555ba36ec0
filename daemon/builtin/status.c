#include "builtin/status.h"

#include <errno.h>
#include <time.h>

#include "builtin/metrics.h"
#include "builtin/status_request.h"
#include "module/module_channel.h"
#include "module/settings.h"
#include "proxy/health.h"
#include "proxy/proxy.h"
#include "service/worker.h"

enum { LINE_BYTES_MAX = 8192, OUTPUT_BYTES_MAX = 64 * 1024 * 1024 };

enum { READY_WAIT_MS = 500, READY_POLL_MS = 5 };

/* Returns NULL while health checks that may change the answer are still running. */
static const char *serve_readiness(uint64_t asked_ms, struct buffer *body)
{
    bool stopping = workers.unready, undecided = false;
    bool at_once = clock_now_ms() >= asked_ms + READY_WAIT_MS;
    SERVICES_EACH (service) {
        if (stopping || service->stage != SERVICE_LISTED ||
            service->origin->handler != &proxy_handler)
            continue;
        enum readiness readiness = health_ask(pool_of(service), NULL, asked_ms, at_once);
        undecided |= readiness == READINESS_UNDECIDED;
        if (readiness == READINESS_NOT_READY)
            buffer_printf(body, "%s has no upstream that could serve\n", service->name);
    }
    if (buffer_size(body) > 0 || stopping) {
        buffer_printf(body, "%s", stopping ? "stopping\n" : "");
        return "503 Service Unavailable";
    }
    buffer_printf(body, "ok\n");
    return undecided ? NULL : "200 OK";
}

/* Writes the body, and returns the status; or NULL if it cannot yet. */
static const char *serve(const struct http_request *request, struct buffer *body)
{
    switch (request->route) {
    case HTTP_READY:
        return serve_readiness(request->asked_ms, body);
    case HTTP_HEALTH: {
        bool unready = workers.unready;
        buffer_printf(body, unready ? "stopping\n" : "ok\n");
        return unready ? "503 Service Unavailable" : "200 OK";
    }
    case HTTP_METRICS:
        metrics_write(body);
        return "200 OK";
    case HTTP_NOT_FOUND:
        buffer_printf(body, "try /healthz, /readyz or /metrics\n");
        return "404 Not Found";
    case HTTP_BAD_METHOD:
        buffer_printf(body, "use GET, HEAD or OPTIONS\n");
        return "405 Method Not Allowed";
    default:
        buffer_printf(body, "not an HTTP/1 request of at most %d headers\n", HTTP_HEADERS_MAX);
        return "400 Bad Request";
    }
}

/* The names are not strftime()'s, since a module may have set a locale. */
static void write_date_header(struct buffer *head)
{
    static const char days[][4] = {"Sun", "Mon", "Tue", "Wed", "Thu", "Fri", "Sat"};
    static const char months[][4] = {"Jan", "Feb", "Mar", "Apr", "May", "Jun",
                                     "Jul", "Aug", "Sep", "Oct", "Nov", "Dec"};
    struct tm now;
    if (gmtime_r(&(time_t){time(NULL)}, &now))
        buffer_printf(head, "Date: %s, %02d %s %d %02d:%02d:%02d GMT\r\n", days[now.tm_wday],
                      now.tm_mday, months[now.tm_mon], 1900 + now.tm_year, now.tm_hour, now.tm_min,
                      now.tm_sec);
}

static void try_to_answer(lull_channel *channel)
{
    struct http_request *request = lull_channel_state(channel);
    struct buffer head = {0}, body = {0};
    const char *status = serve(request, &body);
    if (!status) {
        buffer_free(&body);
        channel_wake_by(&channel->base, clock_now_ms() + READY_POLL_MS);
        return;
    }
    request->asked_ms = 0;
    lull_repay(channel);
    buffer_printf(&head, "HTTP/1.1 %s\r\n", status);
    write_date_header(&head);
    buffer_printf(&head,
                  "Content-Type: text/plain;%s charset=utf-8\r\nContent-Length: %zu\r\n"
                  "Allow: GET, HEAD, OPTIONS\r\nConnection: close\r\n\r\n",
                  request->route == HTTP_METRICS ? " version=0.0.4;" : "", buffer_size(&body));
    if (head.failed || body.failed)
        lull_abort(channel);
    lull_write(channel, buffer_data(&head), buffer_size(&head));
    lull_write(channel, buffer_data(&body), request->head_only ? 0 : buffer_size(&body));
    lull_close(channel);
    buffer_free(&head);
    buffer_free(&body);
}

static void on_message(lull_channel *channel, const void *data, size_t size)
{
    struct http_request *request = lull_channel_state(channel);
    if (!http_read_line(request, (struct bytes){data, size}))
        return;
    request->asked_ms = clock_now_ms();
    lull_pause(channel);
    lull_owe(channel);
    try_to_answer(channel);
}

/* This waits by the channel's own timer, since a probe must not count as a task. */
static void pump(struct channel *base)
{
    lull_channel *channel = CONTAINER_OF(base, lull_channel, base);
    module_channel_ops.pump(base);
    if (base->phase == CHANNEL_OPEN &&
        ((struct http_request *)lull_channel_state(channel))->asked_ms)
        try_to_answer(channel);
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
    if (size != 3 || state[1] > HTTP_READY)
        return -EBADMSG;
    *(struct http_request *)lull_channel_state(channel) =
        (struct http_request){.lines = state[0], .route = state[1], .head_only = state[2]};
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
const struct handler *status_handler(void)
{
    static struct channel_ops ops;
    static const struct setting end_of_table;
    static const struct handler handler = {.background = true,
                                           .settings = &end_of_table,
                                           .settings_size = sizeof(struct module_settings),
                                           .check = set_limits,
                                           .channel_ops = &ops};
    if (!ops.pump) {
        ops = module_channel_ops;
        ops.pump = pump;
    }
    return &handler;
}
