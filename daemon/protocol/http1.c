#include "protocol/http1.h"

#include <ctype.h>
#include <sys/param.h>

#include "protocol/event_stream.h"
#include "protocol/http2.h"
#include "protocol/line.h"
#include "protocol/pipeline.h"
#include "protocol/websocket.h"

/* The numbers of these three are part of the hand-over format. */
enum part {
    PART_START_LINE,
    PART_HEADERS,
    PART_REPLACED_VALUE, /* Of a Connection header, which is to say "close". */
    PART_BODY,
    PART_BODY_UNTIL_CLOSE,
    PART_CHUNK_SIZE,
    PART_CHUNK_DATA,
    PART_CHUNK_END,
    PART_TRAILERS,
};
enum method { METHOD_OTHER, METHOD_HEAD, METHOD_CONNECT };
enum upgrade { UPGRADE_OTHER, UPGRADE_WEBSOCKET, UPGRADE_HTTP2 };

enum { STATUS_MAX = 999, CHUNK_DIGITS_MAX = 15 };

/* The message that is passing in one direction. All zeroes between messages. */
struct message {
    uint8_t part;
    bool is_version_1_0, has_length, chunked;
    uint64_t left_bytes; /* Of the body or the chunk. */
    struct partial_line line;

    uint8_t method; /* A response has its request's. */

    /* A response's. */
    uint16_t status; /* 0 if it answers no request. */
    uint8_t upgrade;
    bool has_events, encoded;
    struct event_stream events;
};

struct http1 {
    struct message messages[DIRECTIONS];
    struct pipeline pipeline; /* Its kinds are methods. */
    bool has_had_request, said_goodbye;
};

static const struct state_field fields[] = {
    STATE_EACH(struct http1, messages, .part, PART_TRAILERS),
    STATE_EACH(struct http1, messages, .is_version_1_0, 1),
    STATE_EACH(struct http1, messages, .has_length, 1),
    STATE_EACH(struct http1, messages, .chunked, 1),
    STATE_EACH(struct http1, messages, .left_bytes, INT64_MAX),
    PARTIAL_LINE_FIELDS(struct http1, messages[TO_UPSTREAM].line),
    PARTIAL_LINE_FIELDS(struct http1, messages[TO_CLIENT].line),
    STATE_EACH(struct http1, messages, .method, METHOD_CONNECT),
    STATE_EACH(struct http1, messages, .status, STATUS_MAX),
    STATE_EACH(struct http1, messages, .upgrade, UPGRADE_HTTP2),
    STATE_EACH(struct http1, messages, .has_events, 1),
    STATE_EACH(struct http1, messages, .encoded, 1),
    STATE_EACH(struct http1, messages, .events.place, EVENT_AFTER_LINE),
    STATE_EACH(struct http1, messages, .events.after_cr, 1),
    PIPELINE_FIELDS(struct http1, pipeline),
    STATE_FIELD(struct http1, has_had_request, 1),
    STATE_FIELD(struct http1, said_goodbye, 1),
};

static bool has_begun(const struct message *message)
{
    return message->part != PART_START_LINE || message->line.size > 0;
}

static bool is_line_end(char byte)
{
    return byte == '\r' || byte == '\n';
}

static bool is_blank(char byte)
{
    return byte == ' ' || byte == '\t';
}

static void end_message(struct http1 *self, enum direction direction,
                        struct tracker_context *context)
{
    if (self->messages[direction].status != 0)
        pipeline_pop(&self->pipeline, REQUEST_ANSWERED, context);
    self->messages[direction] = (struct message){0};
}

/* ---- Start lines ---- */

/* Whether the two agree for as far as both go. */
static bool may_become(struct bytes text, struct bytes expected)
{
    return memcmp(text.data, expected.data, MIN(text.size, expected.size)) == 0;
}

/* `text` is at least as long as "HTTP/1.1". */
static bool read_version(const char *text, struct message *message)
{
    message->is_version_1_0 = text[7] == '0';
    return memcmp(text, "HTTP/1.", 7) == 0 && (text[7] == '0' || text[7] == '1');
}

static size_t token_size(struct bytes text)
{
    size_t size = 0;
    while (size < text.size && (isalnum((unsigned char)text.data[size]) || text.data[size] == '-' ||
                                text.data[size] == '_'))
        size++;
    return size;
}

/* Looks at a partial line too, since another protocol may never send an LF. */
static bool read_request_line(const struct line *line, struct message *request)
{
    size_t size = token_size(line->text), version_size = strlen(" HTTP/1.1");
    if (size == line->text.size)
        return !line->complete && !line->truncated;
    if (size == 0 || line->text.data[size] != ' ')
        return false;
    if (!line->complete)
        return true;

    if (size == strlen("HEAD") && may_become(line->text, BYTES("HEAD")))
        request->method = METHOD_HEAD;
    if (size == strlen("CONNECT") && may_become(line->text, BYTES("CONNECT")))
        request->method = METHOD_CONNECT;
    request->part = PART_HEADERS;
    if (line->tail.size <= version_size)
        return false;
    const char *version = text_after(line->tail, line->tail.size - version_size).data;
    return version[0] == ' ' && read_version(version + 1, request);
}

static struct step change_to_http2(unsigned start, size_t size, struct tracker_context *context)
{
    context->next = &http2_tracker;
    context->next_start = start;
    return step_pass(size);
}

static struct step feed_request_line(struct http1 *self, struct bytes bytes,
                                     struct tracker_context *context)
{
    struct message *request = &self->messages[TO_UPSTREAM];
    if (!has_begun(request) &&
        (self->said_goodbye || (context->stage >= DRAIN_LAST_CALL && self->has_had_request)))
        return step_stop(STEP_REFUSE);
    struct line line;
    size_t size = line_feed(&request->line, bytes, &line);
    if (line.complete && !self->has_had_request && !has_begun(&self->messages[TO_CLIENT]) &&
        text_equals(line.text, BYTES(HTTP2_PREFACE_LINE)))
        return change_to_http2(strlen(HTTP2_PREFACE_LINE "\r\n"), size, context);
    return step_pass_or_give_up(read_request_line(&line, request), size);
}

static bool read_status_line(struct http1 *self, struct bytes text)
{
    struct message *response = &self->messages[TO_CLIENT];
    size_t code_at = strlen("HTTP/1.1 "), end = code_at + 3;
    uint64_t status;
    if (text.size < end || !read_version(text.data, response) || text.data[code_at - 1] != ' ' ||
        !line_parse_number((struct bytes){text.data + code_at, 3}, &status) || status < 100 ||
        (text.size > end && text.data[end] != ' '))
        return false;
    if (pipeline_is_empty(&self->pipeline)) { /* A 400 or a 408, after which the upstream closes. */
        response->part = PART_BODY_UNTIL_CLOSE;
        return status >= 400;
    }
    response->part = PART_HEADERS;
    response->status = (uint16_t)status;
    response->method = (uint8_t)MIN(pipeline_first_kind(&self->pipeline), METHOD_CONNECT);
    return true;
}

static struct step feed_status_line(struct http1 *self, struct bytes bytes,
                                    struct tracker_context *context)
{
    struct message *response = &self->messages[TO_CLIENT], *request = &self->messages[TO_UPSTREAM];
    /* An HTTP/2 server sends its SETTINGS frame, which starts with a zero, without being asked. */
    if (bytes.data[0] == 0 && !has_begun(response) && !self->has_had_request &&
        request->part == PART_START_LINE && request->line.size < sizeof HTTP2_PREFACE_LINE + 1 &&
        may_become((struct bytes){request->line.text, request->line.size}, BYTES(HTTP2_PREFACE)))
        return change_to_http2(request->line.size, 0, context);
    struct line line;
    size_t size = line_feed(&response->line, bytes, &line);
    return step_pass_or_give_up(line.complete ? read_status_line(self, line.text)
                                              : may_become(line.text, BYTES("HTTP/1.")),
                                size);
}

/* ---- Headers ---- */

static struct bytes trim(struct bytes text)
{
    while (text.size > 0 && is_blank(text.data[0]))
        text = text_after(text, 1);
    while (text.size > 0 && is_blank(text.data[text.size - 1]))
        text.size--;
    return text;
}

/* Sets `value` if the line is that header. Blanks before the colon are left in, to spoil it. */
static bool is_header(const struct line *line, struct bytes name, struct bytes *value)
{
    if (line->text.size <= name.size || (line->text.data[0] | ' ') != name.data[0] ||
        !text_starts_with(line->text, name))
        return false;
    char next = line->text.data[name.size];
    *value = next == ':' ? trim(text_after(line->text, name.size + 1)) : BYTES(":");
    return next == ':' || is_blank(next);
}

/* Parsers differ over a list with an empty item, a parameter, or "chunked" twice. */
static bool is_chunked_last(struct bytes codings)
{
    for (const char *comma; (comma = memchr(codings.data, ',', codings.size));) {
        struct bytes item = {codings.data, (size_t)(comma - codings.data)};
        codings = text_after(codings, item.size + 1);
        item = trim(item);
        if (item.size == 0 || token_size(item) < item.size || text_equals(item, BYTES("chunked")))
            return false;
    }
    return text_equals(trim(codings), BYTES("chunked"));
}

/* Returns false if the framing is ambiguous. */
static bool read_header(struct message *message, const struct line *line)
{
    struct bytes value;
    bool is_framed = message->has_length || message->chunked;
    if (is_header(line, BYTES("content-length"), &value)) {
        message->has_length = true;
        return !is_framed && !line->truncated && line_parse_number(value, &message->left_bytes);
    }
    if (is_header(line, BYTES("transfer-encoding"), &value)) {
        message->chunked = true;
        message->encoded |= memchr(value.data, ',', value.size) != NULL;
        return !is_framed && !line->truncated && !message->is_version_1_0 &&
               !memchr(line->text.data, '\t', line->text.size) && /* Not a blank to every parser. */
               is_chunked_last(value);
    }
    if (message->status == 0)
        return !is_blank(line->text.data[0]);

    if (is_header(line, BYTES("content-type"), &value))
        message->has_events = text_starts_with(value, BYTES("text/event-stream"));
    else if (is_header(line, BYTES("content-encoding"), &value))
        message->encoded |= !text_equals(value, BYTES("identity"));
    else if (is_header(line, BYTES("upgrade"), &value))
        message->upgrade = text_equals(value, BYTES("websocket")) ? UPGRADE_WEBSOCKET
                           : text_equals(value, BYTES("h2c"))     ? UPGRADE_HTTP2
                                                                  : UPGRADE_OTHER;
    return !is_blank(line->text.data[0]); /* That would continue the line before. */
}

static bool starts_tunnel(const struct message *response)
{
    return response->status == 101 ||
           (response->method == METHOD_CONNECT && response->status / 100 == 2);
}

static bool enter_tunnel(struct http1 *self, struct tracker_context *context)
{
    const struct message *response = &self->messages[TO_CLIENT];
    pipeline_pop(&self->pipeline, REQUEST_ANSWERED, context);
    if (response->status != 101 || response->upgrade == UPGRADE_OTHER ||
        has_begun(&self->messages[TO_UPSTREAM]) || !pipeline_is_empty(&self->pipeline))
        return false;
    context->next = response->upgrade == UPGRADE_HTTP2 ? &http2_tracker : &websocket_tracker;
    context->next_start = HTTP2_START_UPGRADED;
    return true;
}

static bool end_headers(struct http1 *self, enum direction direction,
                        struct tracker_context *context)
{
    struct message *message = &self->messages[direction];
    bool has_body = true;
    if (direction == TO_UPSTREAM) {
        self->has_had_request = true;
        if (!pipeline_push(&self->pipeline, message->method, context))
            return false;
    } else if (starts_tunnel(message)) {
        return enter_tunnel(self, context);
    } else if (message->status < 200) {
        message->status = 0; /* It is not final, so the request still waits. */
        has_body = false;
    } else {
        has_body =
            message->method != METHOD_HEAD && message->status != 204 && message->status != 304;
    }

    message->has_events &= !message->has_length && !message->encoded;
    if (has_body && message->chunked)
        message->part = PART_CHUNK_SIZE;
    else if (has_body && message->left_bytes > 0)
        message->part = PART_BODY;
    else if (has_body && !message->has_length && direction == TO_CLIENT)
        message->part = PART_BODY_UNTIL_CLOSE;
    else
        end_message(self, direction, context);
    return true;
}

static struct step feed_header(struct http1 *self, enum direction direction, struct bytes bytes,
                               struct tracker_context *context)
{
    struct message *message = &self->messages[direction];
    struct line line;
    size_t size = line_feed(&message->line, bytes, &line);
    if (!line.complete)
        return step_pass(size);
    return step_pass_or_give_up(line.text.size > 0 ? read_header(message, &line)
                                                   : end_headers(self, direction, context),
                                size);
}

/* ---- The goodbye ---- */

/* In a response's headers: whether it is the last that is owed, and no other request has begun. */
static bool is_goodbye_due(const struct http1 *self, enum drain_stage stage)
{
    const struct message *request = &self->messages[TO_UPSTREAM],
                         *response = &self->messages[TO_CLIENT];
    return stage != DRAIN_NONE && !self->said_goodbye && response->status >= 200 &&
           !starts_tunnel(response) && pipeline_has_one(&self->pipeline) &&
           (!has_begun(request) || request->part > PART_HEADERS);
}

/*
 * Replaces the value of the Connection header, since some clients read only the first such header.
 * If there is none, adds one at the end.
 */
static struct step feed_header_and_say_goodbye(struct http1 *self, struct bytes bytes,
                                               struct tracker_context *context)
{
    struct message *response = &self->messages[TO_CLIENT];
    struct partial_line *line = &response->line;
    struct bytes name = BYTES("connection:");
    if (line->size == 0 && is_line_end(bytes.data[0])) {
        context->insert = BYTES("Connection: close\r\n");
        self->said_goodbye = true;
        return step_pass(0);
    }
    if (text_equals((struct bytes){line->text, line->size}, name)) {
        self->said_goodbye = true;
        response->part = PART_REPLACED_VALUE;
        return step_pass(0);
    }
    if (line->size < name.size)
        bytes.size = MIN(bytes.size, name.size - line->size);
    return feed_header(self, TO_CLIENT, bytes, context);
}

/* The new value goes last, so that giving up half way does not split the line in two. */
static struct step replace_value(struct message *response, struct bytes bytes,
                                 struct tracker_context *context)
{
    struct line line;
    size_t size = line_feed(&response->line, bytes, &line);
    if (line.complete) {
        context->insert = BYTES(" close\r\n");
        response->part = PART_HEADERS;
    }
    return (struct step){STEP_DROP, size};
}

/* ---- Bodies ---- */

/* Some servers take a bare LF for part of an extension, and some for the end of the line. */
static bool read_chunk_size(struct message *message, const struct line *line)
{
    struct bytes text = line->text;
    size_t digits = 0;
    uint64_t size = 0;
    for (; digits < text.size && isxdigit((unsigned char)text.data[digits]); digits++) {
        int digit = tolower(text.data[digits]);
        if (size >> 4 * (CHUNK_DIGITS_MAX - 1))
            return false;
        size = size << 4 | (uint64_t)(digit <= '9' ? digit - '0' : digit - 'a' + 10);
    }
    message->left_bytes = size;
    message->part = size > 0 ? PART_CHUNK_DATA : PART_TRAILERS;
    struct bytes rest = trim(text_after(text, digits));
    return digits > 0 && digits < LINE_HEAD_BYTES && line->ends_in_crlf &&
           (rest.size == 0 || rest.data[0] == ';');
}

static struct step feed_chunk_line(struct http1 *self, enum direction direction, struct bytes bytes,
                                   struct tracker_context *context)
{
    struct message *message = &self->messages[direction];
    struct line line;
    size_t size = line_feed(&message->line, bytes, &line);
    if (message->part == PART_CHUNK_SIZE)
        return step_pass_or_give_up(line.complete ? read_chunk_size(message, &line)
                                                  : isxdigit((unsigned char)line.text.data[0]),
                                    size);
    if (message->part == PART_CHUNK_END) {
        message->part = line.complete ? PART_CHUNK_SIZE : PART_CHUNK_END;
        return step_pass_or_give_up(line.complete ? line.text.size == 0 && line.ends_in_crlf
                                                  : text_equals(line.text, BYTES("\r")),
                                    size);
    }
    if (line.complete && line.text.size == 0)
        end_message(self, direction, context);
    return step_pass(size);
}

static size_t data_bytes(const struct message *message)
{
    if (message->part == PART_BODY || message->part == PART_CHUNK_DATA)
        return (size_t)MIN(message->left_bytes, SIZE_MAX);
    return message->part == PART_BODY_UNTIL_CLOSE ? SIZE_MAX : 0;
}

static size_t skippable_bytes(const void *state, enum direction direction)
{
    const struct message *message = &((const struct http1 *)state)->messages[direction];
    return message->has_events ? 0 : data_bytes(message);
}

static struct step skip(void *state, enum direction direction, size_t size,
                        struct tracker_context *context)
{
    struct http1 *self = state;
    struct message *message = &self->messages[direction];
    if (message->part == PART_BODY_UNTIL_CLOSE || (message->left_bytes -= size) > 0)
        return step_pass(size);
    if (message->part == PART_CHUNK_DATA)
        message->part = PART_CHUNK_END;
    else
        end_message(self, direction, context);
    return step_pass(size);
}

/* ---- The tracker ---- */

static struct step feed(void *state, enum direction direction, struct bytes bytes,
                        struct tracker_context *context)
{
    struct http1 *self = state;
    struct message *message = &self->messages[direction];
    switch ((enum part)message->part) {
    case PART_START_LINE:
        if (!has_begun(message) && is_line_end(bytes.data[0])) /* Some send a CRLF after a body. */
            return step_pass(1);
        return direction == TO_UPSTREAM ? feed_request_line(self, bytes, context)
                                        : feed_status_line(self, bytes, context);
    case PART_HEADERS:
        if (direction == TO_CLIENT && is_goodbye_due(self, context->stage))
            return feed_header_and_say_goodbye(self, bytes, context);
        return feed_header(self, direction, bytes, context);
    case PART_REPLACED_VALUE:
        return replace_value(message, bytes, context);
    case PART_BODY:
    case PART_BODY_UNTIL_CLOSE:
    case PART_CHUNK_DATA:
        bytes.size = MIN(bytes.size, data_bytes(message));
        if (message->has_events)
            bytes.size = event_stream_feed(&message->events, bytes);
        return skip(self, direction, bytes.size, context);
    default:
        return feed_chunk_line(self, direction, bytes, context);
    }
}

static void on_upstream_end(void *state, struct tracker_context *context)
{
    struct http1 *self = state;
    if (self->messages[TO_CLIENT].part == PART_BODY_UNTIL_CLOSE)
        end_message(self, TO_CLIENT, context);
}

static bool is_between_events(const struct http1 *self)
{
    const struct message *response = &self->messages[TO_CLIENT];
    return response->has_events && event_stream_is_between(&response->events) &&
           (data_bytes(response) > 0 ||
            (response->part == PART_CHUNK_SIZE && response->line.size == 0)) &&
           pipeline_has_one(&self->pipeline) && !has_begun(&self->messages[TO_UPSTREAM]);
}

static enum exchange exchange(const void *state)
{
    const struct http1 *self = state;
    if (is_between_events(self))
        return self->messages[TO_CLIENT].chunked ? EXCHANGE_EVENTS : EXCHANGE_UNFRAMED_EVENTS;
    if (has_begun(&self->messages[TO_UPSTREAM]) || has_begun(&self->messages[TO_CLIENT]) ||
        !pipeline_is_empty(&self->pipeline))
        return EXCHANGE_PENDING;
    if (self->said_goodbye)
        return EXCHANGE_OVER;
    return self->has_had_request ? EXCHANGE_ANSWERED : EXCHANGE_NONE;
}

static size_t open_requests(const void *state)
{
    return pipeline_length(&((const struct http1 *)state)->pipeline);
}

static const char *waits_for(const void *state, char text[TRACKER_WAIT_SIZE])
{
    const struct http1 *self = state;
    size_t count = open_requests(self);
    if (self->messages[TO_CLIENT].has_events)
        return "event_stream";
    if (count <= 1 && has_begun(&self->messages[TO_UPSTREAM]))
        return "request";
    return tracker_count_of(count, "response", "responses", text);
}

const struct tracker http1_tracker = {
    .name = "http1",
    .state_size = sizeof(struct http1),
    .fields = fields,
    .field_count = COUNT_OF(fields),
    .feed = feed,
    .skippable_bytes = skippable_bytes,
    .skip = skip,
    .on_upstream_end = on_upstream_end,
    .exchange = exchange,
    .open_requests = open_requests,
    .waits_for = waits_for,
};
