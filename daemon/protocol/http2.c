#include "protocol/http2.h"

enum frame_type {
    FRAME_DATA = 0,
    FRAME_HEADERS = 1,
    FRAME_RST_STREAM = 3,
    FRAME_SETTINGS = 4,
    FRAME_PUSH_PROMISE = 5,
    FRAME_PING = 6,
    FRAME_GOAWAY = 7,
    FRAME_CONTINUATION = 9,
};

enum { FLAG_END_STREAM = 0x1, FLAG_END_HEADERS = 0x4, FLAG_PADDED = 0x8 };

enum {
    PREFACE_BYTES = sizeof HTTP2_PREFACE - 1,
    HEADER_BYTES = 9,
    ID_BYTES = 4,
    ID_MAX = INT32_MAX,
    PING_BYTES = HEADER_BYTES + 8,
    GOAWAY_BYTES = HEADER_BYTES + 8,
};

#define PING "\0\0\x08\x06\0\0\0\0\0lulld-go"
#define PING_ACK "\0\0\x08\x06\x01\0\0\0\0lulld-go"

/* The numbers are part of the hand-over format. */
enum goodbye { GOODBYE_UNSAID, GOODBYE_PINGED, GOODBYE_ACKNOWLEDGED, GOODBYE_FINAL };

/* The frames that pass in one direction. */
struct side {
    uint8_t
        head[PING_BYTES]; /* The frame's header, and the start of its payload if that is needed. */
    uint8_t head_size;    /* 0 between frames. */
    uint32_t left_bytes;  /* Of the frame, once its head is whole. */
    bool has_sent_settings, in_header_block;
};

struct http2 {
    struct side sides[DIRECTIONS];
    uint8_t preface_size;
    uint8_t goodbye;
    bool withholding; /* The client's frame so far is what the answer to the PING would be. */
    bool lost;        /* It gives up as soon as it can pass on what it is withholding. */
    uint32_t last_id; /* Of the client's streams. */
    bool upstream_went_away;
    uint32_t upstream_last_id; /* From its GOAWAY. */

    /* The open streams, in no order. */
    uint16_t stream_count;
    uint32_t ids[HTTP2_STREAMS_MAX], begun_ms[HTTP2_STREAMS_MAX];
    uint8_t ended[HTTP2_STREAMS_MAX]; /* A bit for each direction. */
};

static const struct state_field fields[] = {
    STATE_EACH(struct http2, sides[TO_UPSTREAM].head, , UINT8_MAX),
    STATE_EACH(struct http2, sides[TO_CLIENT].head, , UINT8_MAX),
    STATE_EACH(struct http2, sides, .head_size, PING_BYTES),
    STATE_EACH(struct http2, sides, .left_bytes, UINT32_MAX),
    STATE_EACH(struct http2, sides, .has_sent_settings, 1),
    STATE_EACH(struct http2, sides, .in_header_block, 1),
    STATE_FIELD(struct http2, preface_size, PREFACE_BYTES),
    STATE_FIELD(struct http2, goodbye, GOODBYE_FINAL),
    STATE_FIELD(struct http2, withholding, 1),
    STATE_FIELD(struct http2, last_id, ID_MAX),
    STATE_FIELD(struct http2, upstream_went_away, 1),
    STATE_FIELD(struct http2, upstream_last_id, ID_MAX),
    STATE_FIELD(struct http2, stream_count, HTTP2_STREAMS_MAX),
    STATE_EACH(struct http2, ids, , ID_MAX),
    STATE_EACH(struct http2, begun_ms, , UINT32_MAX),
    STATE_EACH(struct http2, ended, , 3),
    STATE_FIELD(struct http2, lost, 1),
};

/* ---- Streams. One with an even id was pushed by the upstream, and is no request. ---- */

static bool awaits_answer(const struct http2 *self, size_t index)
{
    return self->ids[index] % 2 == 1 && !(self->ended[index] & 1 << TO_CLIENT);
}

static bool add_stream(struct http2 *self, uint32_t id, bool client_has_ended,
                       struct tracker_context *context)
{
    if (self->stream_count == HTTP2_STREAMS_MAX)
        return false;
    size_t index = self->stream_count++;
    self->ids[index] = id;
    self->begun_ms[index] = context->now_ms;
    self->ended[index] = client_has_ended ? 1 << TO_UPSTREAM : 0;
    if (awaits_answer(self, index))
        context->on_request(context, REQUEST_BEGUN, 0);
    return true;
}

/* The last stream takes its place. */
static void remove_stream(struct http2 *self, size_t index, struct tracker_context *context)
{
    if (awaits_answer(self, index))
        context->on_request(context, REQUEST_UNANSWERED, 0);
    size_t last = --self->stream_count;
    self->ids[index] = self->ids[last];
    self->begun_ms[index] = self->begun_ms[last];
    self->ended[index] = self->ended[last];
    self->ids[last] = self->begun_ms[last] = self->ended[last] = 0;
}

/* Returns `stream_count` if it is not open. */
static size_t find_stream(const struct http2 *self, uint32_t id)
{
    size_t index = 0;
    while (index < self->stream_count && self->ids[index] != id)
        index++;
    return index;
}

static void end_stream(struct http2 *self, size_t index, enum direction direction,
                       struct tracker_context *context)
{
    if (direction == TO_CLIENT && awaits_answer(self, index))
        context->on_request(context, REQUEST_ANSWERED, context->now_ms - self->begun_ms[index]);
    self->ended[index] |= (uint8_t)(1 << direction);
    if (self->ended[index] == (1 << TO_UPSTREAM | 1 << TO_CLIENT))
        remove_stream(self, index, context);
}

static bool open_request(struct http2 *self, uint32_t id, struct tracker_context *context)
{
    if (id % 2 == 0 || id <= self->last_id)
        return true;
    self->last_id = id;
    bool ignored = self->upstream_went_away && id > self->upstream_last_id;
    return ignored || add_stream(self, id, false, context);
}

/* The upstream will never answer the streams past that id. */
static void note_goaway(struct http2 *self, uint32_t id, struct tracker_context *context)
{
    self->upstream_last_id = self->upstream_went_away ? MIN(self->upstream_last_id, id) : id;
    self->upstream_went_away = true;
    for (size_t index = self->stream_count; index-- > 0;)
        if (self->ids[index] % 2 == 1 && self->ids[index] > id)
            remove_stream(self, index, context);
}

/* ---- Frames ---- */

static uint32_t frame_length(const struct side *side)
{
    return (uint32_t)tracker_read_number(side->head, 3);
}

static uint8_t frame_type(const struct side *side)
{
    return side->head[3];
}

static bool has_flag(const struct side *side, uint8_t flag)
{
    return side->head[4] & flag;
}

static uint32_t id_at(const struct side *side, size_t offset)
{
    return (uint32_t)tracker_read_number(side->head + offset, ID_BYTES) & ID_MAX;
}

/* How much of the frame must be seen, going by what has been seen so far. */
static size_t head_bytes(const struct side *side)
{
    if (side->head_size < HEADER_BYTES)
        return HEADER_BYTES;
    switch (frame_type(side)) {
    case FRAME_PING:
        return PING_BYTES;
    case FRAME_GOAWAY:
        return HEADER_BYTES + ID_BYTES;
    case FRAME_PUSH_PROMISE:
        return (size_t)HEADER_BYTES + has_flag(side, FLAG_PADDED) + ID_BYTES;
    default:
        return HEADER_BYTES;
    }
}

static bool is_header_valid(const struct side *side)
{
    return HEADER_BYTES + frame_length(side) >= head_bytes(side) &&
           (side->has_sent_settings || frame_type(side) == FRAME_SETTINGS) &&
           side->in_header_block == (frame_type(side) == FRAME_CONTINUATION);
}

static bool apply_frame(struct http2 *self, enum direction direction,
                        struct tracker_context *context)
{
    const struct side *side = &self->sides[direction];
    uint8_t type = frame_type(side);
    uint32_t id = id_at(side, HEADER_BYTES - ID_BYTES);
    if (direction == TO_CLIENT && type == FRAME_PUSH_PROMISE)
        return add_stream(self, id_at(side, head_bytes(side) - ID_BYTES), true, context);
    if (direction == TO_CLIENT && type == FRAME_GOAWAY)
        note_goaway(self, id_at(side, HEADER_BYTES), context);
    if (direction == TO_UPSTREAM && type == FRAME_HEADERS && !open_request(self, id, context))
        return false;

    bool ends = (type == FRAME_DATA || type == FRAME_HEADERS) && has_flag(side, FLAG_END_STREAM);
    size_t index = ends || type == FRAME_RST_STREAM ? find_stream(self, id) : self->stream_count;
    if (index < self->stream_count && ends)
        end_stream(self, index, direction, context);
    else if (index < self->stream_count)
        remove_stream(self, index, context);
    return true;
}

static bool end_frame(struct http2 *self, enum direction direction, struct tracker_context *context)
{
    struct side *side = &self->sides[direction];
    uint8_t type = frame_type(side);
    bool followed = apply_frame(self, direction, context);
    bool in_header_block =
        (type == FRAME_HEADERS || type == FRAME_PUSH_PROMISE || type == FRAME_CONTINUATION) &&
        !has_flag(side, FLAG_END_HEADERS);
    *side = (struct side){.has_sent_settings = true, .in_header_block = in_header_block};
    return followed;
}

static struct step pass_or_give_up(struct http2 *self, bool followed, size_t size)
{
    self->lost |= !followed;
    return step_pass_or_give_up(followed || self->withholding, size);
}

static size_t skippable_bytes(const void *state, enum direction direction)
{
    return ((const struct http2 *)state)->sides[direction].left_bytes;
}

static struct step skip(void *state, enum direction direction, size_t size,
                        struct tracker_context *context)
{
    struct http2 *self = state;
    bool ended = (self->sides[direction].left_bytes -= (uint32_t)size) == 0;
    return pass_or_give_up(self, !ended || end_frame(self, direction, context), size);
}

static struct step feed_frame(struct http2 *self, enum direction direction, struct bytes bytes,
                              struct tracker_context *context)
{
    struct side *side = &self->sides[direction];
    if (side->left_bytes > 0)
        return skip(self, direction, MIN(bytes.size, side->left_bytes), context);
    size_t size = tracker_collect(side->head, &side->head_size, head_bytes(side), bytes);
    if (side->head_size >= HEADER_BYTES && !is_header_valid(side))
        return pass_or_give_up(self, false, size);
    if (side->head_size < head_bytes(side))
        return step_pass(size);
    side->left_bytes = HEADER_BYTES + frame_length(side) - (uint32_t)head_bytes(side);
    return pass_or_give_up(self, side->left_bytes > 0 || end_frame(self, direction, context), size);
}

/* ---- The goodbye ---- */

static bool is_between_frames(const struct side *side)
{
    return side->head_size == 0 && !side->in_header_block;
}

/* The upstream never sent that PING, so it must not get the answer. */
static struct step withhold_ping_ack(struct http2 *self, char byte, struct tracker_context *context)
{
    struct side *side = &self->sides[TO_UPSTREAM];
    self->withholding =
        !self->lost && side->head_size < PING_BYTES && byte == PING_ACK[side->head_size];
    if (!self->withholding) { /* It is another frame after all. */
        context->insert = (struct bytes){PING_ACK, side->head_size};
        return step_pass_or_give_up(!self->lost, 0);
    }
    side->head[side->head_size++] = (uint8_t)byte;
    if (side->head_size == PING_BYTES) {
        *side = (struct side){.has_sent_settings = true};
        self->withholding = false;
        self->goodbye = GOODBYE_ACKNOWLEDGED;
    }
    return (struct step){STEP_DROP, 1};
}

/* No GOAWAY may raise the id of an earlier one, such as the upstream's own. */
static void put_goaway(const struct http2 *self, uint32_t id, struct tracker_context *context)
{
    if (self->upstream_went_away)
        id = MIN(id, self->upstream_last_id);
    const uint8_t frame[GOAWAY_BYTES] = {[2] = GOAWAY_BYTES - HEADER_BYTES,
                                         [3] = FRAME_GOAWAY,
                                         [HEADER_BYTES] = (uint8_t)(id >> 24),
                                         (uint8_t)(id >> 16),
                                         (uint8_t)(id >> 8),
                                         (uint8_t)id};
    context->insert = (struct bytes){memcpy(context->room, frame, sizeof frame), sizeof frame};
}

static void goodbye(void *state, enum direction direction, struct tracker_context *context)
{
    struct http2 *self = state;
    const struct side *side = &self->sides[TO_CLIENT];
    if (direction != TO_CLIENT || !side->has_sent_settings || !is_between_frames(side))
        return;
    if (context->stage == DRAIN_CLOSING && self->goodbye != GOODBYE_FINAL) {
        put_goaway(self, self->last_id, context);
        self->goodbye = GOODBYE_FINAL;
    } else if (self->goodbye == GOODBYE_UNSAID &&
               (self->last_id > 0 || context->stage == DRAIN_LAST_CALL)) {
        put_goaway(self, ID_MAX, context);
        memcpy(context->room + GOAWAY_BYTES, PING, PING_BYTES);
        context->insert.size += PING_BYTES;
        self->goodbye = GOODBYE_PINGED;
    }
}

/* ---- The tracker ---- */

static void start(void *state, unsigned start, struct tracker_context *context)
{
    struct http2 *self = state;
    if (start == HTTP2_START_UPGRADED) { /* The request that asked for that is now stream 1. */
        self->last_id = 1;
        add_stream(self, 1, true, context);
    } else {
        self->preface_size = (uint8_t)start;
    }
}

static struct step feed_preface(struct http2 *self, struct bytes bytes)
{
    size_t size = MIN(bytes.size, (size_t)PREFACE_BYTES - self->preface_size);
    bool matches = memcmp(bytes.data, &HTTP2_PREFACE[self->preface_size], size) == 0;
    self->preface_size += (uint8_t)size;
    return step_pass_or_give_up(matches, size);
}

static struct step feed(void *state, enum direction direction, struct bytes bytes,
                        struct tracker_context *context)
{
    struct http2 *self = state;
    const struct side *side = &self->sides[direction];
    if (direction == TO_CLIENT)
        return self->lost ? step_pass(bytes.size) : feed_frame(self, direction, bytes, context);
    if (self->preface_size < PREFACE_BYTES)
        return feed_preface(self, bytes);
    if (self->withholding || (self->goodbye == GOODBYE_PINGED && side->has_sent_settings &&
                              is_between_frames(side) && bytes.data[0] == PING_ACK[0]))
        return withhold_ping_ack(self, bytes.data[0], context);
    return feed_frame(self, direction, bytes, context);
}

static enum exchange exchange(const void *state)
{
    const struct http2 *self = state;
    bool goodbye_must_wait = self->last_id > 0 && !self->sides[TO_CLIENT].has_sent_settings;
    if (self->stream_count > 0 || goodbye_must_wait ||
        !is_between_frames(&self->sides[TO_UPSTREAM]) ||
        !is_between_frames(&self->sides[TO_CLIENT]))
        return EXCHANGE_PENDING;
    if (self->goodbye >= GOODBYE_ACKNOWLEDGED)
        return EXCHANGE_OVER;
    return self->last_id > 0 ? EXCHANGE_ANSWERED : EXCHANGE_NONE;
}

static size_t open_requests(const void *state)
{
    const struct http2 *self = state;
    size_t count = 0;
    for (size_t index = 0; index < self->stream_count; index++)
        count += awaits_answer(self, index);
    return count;
}

static const char *waits_for(const void *state, char text[TRACKER_WAIT_SIZE])
{
    size_t count = ((const struct http2 *)state)->stream_count;
    return count > 0 ? tracker_count_of(count, "stream", "streams", text) : "frame";
}

const struct tracker http2_tracker = {
    .name = "http2",
    .state_size = sizeof(struct http2),
    .fields = fields,
    .field_count = COUNT_OF(fields),
    .start = start,
    .feed = feed,
    .skippable_bytes = skippable_bytes,
    .skip = skip,
    .goodbye = goodbye,
    .exchange = exchange,
    .open_requests = open_requests,
    .waits_for = waits_for,
};
