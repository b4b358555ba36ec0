#include "protocol/websocket.h"

enum opcode { OPCODE_CONTINUATION = 0, OPCODE_BINARY = 2, OPCODE_CLOSE = 8, OPCODE_PONG = 10 };
enum { BIT_FINAL = 0x80, BITS_OPCODE = 0x0f, BIT_MASKED = 0x80, BITS_LENGTH = 0x7f };
enum { LENGTH_IN_2_BYTES = 126, LENGTH_IN_8_BYTES = 127, MASK_BYTES = 4, HEADER_BYTES_MAX = 14 };

/* Code 1012 is 0x03f4. No peer chooses this payload, so a fixed mask is as good as a random one. */
#define CLOSE_TO_CLIENT "\x88\x02\x03\xf4"
#define CLOSE_TO_UPSTREAM "\x88\x82\x10\x20\x30\x40\x13\xd4"

/* The frames that pass in one direction. */
struct side {
    uint8_t header[HEADER_BYTES_MAX];
    uint8_t header_size; /* 0 between frames. */
    uint64_t left_bytes; /* Of the payload, once the header is whole. */
    bool in_message;     /* More fragments are to come. */
    bool closed;         /* A Close frame has gone this way, */
    bool said_goodbye;   /* and it was lulld's. */
};

struct websocket {
    struct side sides[DIRECTIONS];
    uint32_t goodbye_ms;    /* When the wait for the upstream's answer began. */
    bool upstream_answered; /* With a Close frame of its own, or with a FIN. */
    bool leaving;           /* The goodbye has become due, whether or not it has been said. */
    uint32_t unanswered[DIRECTIONS]; /* Messages that went this way, and were no answers. */
};

static const struct state_field fields[] = {
    STATE_EACH(struct websocket, sides[TO_UPSTREAM].header, , UINT8_MAX),
    STATE_EACH(struct websocket, sides[TO_CLIENT].header, , UINT8_MAX),
    STATE_EACH(struct websocket, sides, .header_size, HEADER_BYTES_MAX),
    STATE_EACH(struct websocket, sides, .left_bytes, INT64_MAX),
    STATE_EACH(struct websocket, sides, .in_message, 1),
    STATE_EACH(struct websocket, sides, .closed, 1),
    STATE_EACH(struct websocket, sides, .said_goodbye, 1),
    STATE_FIELD(struct websocket, goodbye_ms, UINT32_MAX),
    STATE_FIELD(struct websocket, upstream_answered, 1),
    STATE_FIELD(struct websocket, leaving, 1),
    STATE_EACH(struct websocket, unanswered, , UINT32_MAX),
};

/* ---- Frames ---- */

static size_t length_bytes(const struct side *side)
{
    uint8_t length = side->header[1] & BITS_LENGTH;
    return length == LENGTH_IN_8_BYTES ? 8 : length == LENGTH_IN_2_BYTES ? 2 : 0;
}

/* The size of the header, going by what has been seen so far. */
static size_t header_bytes(const struct side *side)
{
    if (side->header_size < 2)
        return 2;
    return 2 + length_bytes(side) + (side->header[1] & BIT_MASKED ? MASK_BYTES : 0);
}

static bool is_start_valid(const struct side *side, enum direction direction)
{
    uint8_t opcode = side->header[0] & BITS_OPCODE;
    bool is_control = opcode >= OPCODE_CLOSE && opcode <= OPCODE_PONG;
    bool is_data = opcode <= OPCODE_BINARY && side->in_message == (opcode == OPCODE_CONTINUATION);
    return (is_control || is_data) && !(side->header[1] & BIT_MASKED) == (direction == TO_CLIENT);
}

/*
 * Clients answer messages too, as in a heartbeat, and nobody waits for a reply to an answer. Each
 * message of a client's pipeline awaits a reply, but a run of pushed messages awaits at most one.
 */
static void pair_message(struct websocket *self, enum direction direction)
{
    uint32_t *other = &self->unanswered[direction == TO_CLIENT ? TO_UPSTREAM : TO_CLIENT];
    if (*other > 0)
        --*other;
    else if (self->unanswered[direction] < (direction == TO_CLIENT ? 1 : UINT32_MAX))
        self->unanswered[direction]++;
}

static void end_frame(struct websocket *self, enum direction direction)
{
    struct side *side = &self->sides[direction];
    uint8_t opcode = side->header[0] & BITS_OPCODE;
    if (opcode < OPCODE_CLOSE)
        side->in_message = !(side->header[0] & BIT_FINAL);
    if (opcode < OPCODE_CLOSE && !side->in_message)
        pair_message(self, direction);
    if (opcode == OPCODE_CLOSE && !self->leaving) /* A peer has ended it, so nothing is awaited. */
        self->unanswered[TO_UPSTREAM] = 0;
    if (opcode == OPCODE_CLOSE) {
        side->closed = true;
        side->in_message = false;
    }
    memset(side->header, 0, sizeof side->header);
    side->header_size = 0;
}

static size_t skippable_bytes(const void *state, enum direction direction)
{
    return (size_t)MIN(((const struct websocket *)state)->sides[direction].left_bytes, SIZE_MAX);
}

static struct step skip(void *state, enum direction direction, size_t size,
                        struct tracker_context *context)
{
    (void)context;
    struct side *side = &((struct websocket *)state)->sides[direction];
    if ((side->left_bytes -= size) == 0)
        end_frame(state, direction);
    return step_pass(size);
}

static struct step feed_header(struct websocket *self, enum direction direction, struct bytes bytes)
{
    struct side *side = &self->sides[direction];
    size_t size = tracker_collect(side->header, &side->header_size, header_bytes(side), bytes);
    if (side->header_size >= 2 && !is_start_valid(side, direction))
        return step_stop(STEP_GIVE_UP);
    if (side->header_size < header_bytes(side))
        return step_pass(size);
    side->left_bytes = length_bytes(side) > 0
                           ? tracker_read_number(side->header + 2, length_bytes(side))
                           : side->header[1] & BITS_LENGTH;
    if (side->left_bytes == 0)
        end_frame(self, direction);
    return step_pass_or_give_up(side->left_bytes <= INT64_MAX, size);
}

/* ---- The tracker ---- */

static void on_upstream_end(void *state, struct tracker_context *context)
{
    (void)context;
    struct websocket *self = state;
    self->upstream_answered = self->sides[TO_UPSTREAM].said_goodbye;
}

static bool is_between_messages(const struct side *side)
{
    return side->header_size == 0 && !side->in_message;
}

static bool is_clients_goodbye_due(const struct websocket *self,
                                   const struct tracker_context *context)
{
    const struct side *side = &self->sides[TO_CLIENT];
    if (self->upstream_answered)
        return side->header_size == 0;
    bool overdue = is_between_messages(&self->sides[TO_UPSTREAM]) &&
                   context->now_ms - self->goodbye_ms >= WEBSOCKET_CLOSE_WAIT_MS;
    return is_between_messages(side) && (overdue || context->stage == DRAIN_CLOSING);
}

static void goodbye(void *state, enum direction direction, struct tracker_context *context)
{
    struct websocket *self = state;
    struct side *side = &self->sides[direction];
    if (!self->leaving && context->stage >= DRAIN_LAST_CALL) {
        self->leaving = true;
        self->goodbye_ms = context->now_ms;
    }
    if (!self->leaving || side->closed)
        return;
    if (direction == TO_UPSTREAM && is_between_messages(side)) {
        context->insert = BYTES(CLOSE_TO_UPSTREAM);
        self->goodbye_ms = context->now_ms;
    } else if (direction == TO_CLIENT && is_clients_goodbye_due(self, context)) {
        context->insert = BYTES(CLOSE_TO_CLIENT);
    } else {
        return;
    }
    *side = (struct side){.closed = true, .said_goodbye = true};
}

static struct step feed(void *state, enum direction direction, struct bytes bytes,
                        struct tracker_context *context)
{
    struct websocket *self = state;
    struct side *side = &self->sides[direction];
    /* The upstream's answer may have any code, so the client gets lulld's Close in its place. */
    if (direction == TO_CLIENT && self->sides[TO_UPSTREAM].said_goodbye && side->header_size == 0)
        self->upstream_answered |= (bytes.data[0] & BITS_OPCODE) == OPCODE_CLOSE;
    if (self->upstream_answered) /* After a hand-over there may be no drain to ask for it. */
        goodbye(self, direction, context);
    if (side->said_goodbye || self->upstream_answered)
        return step_stop(STEP_REFUSE);
    if (side->left_bytes > 0)
        return skip(self, direction, (size_t)MIN(bytes.size, side->left_bytes), context);
    return feed_header(self, direction, bytes);
}

static enum exchange exchange(const void *state)
{
    const struct websocket *self = state;
    const struct side *to_upstream = &self->sides[TO_UPSTREAM],
                      *to_client = &self->sides[TO_CLIENT];
    if (!is_between_messages(to_upstream) || !is_between_messages(to_client))
        return EXCHANGE_PENDING;
    if (to_client->closed && (to_upstream->closed || self->leaving))
        return EXCHANGE_OVER;
    return self->leaving ? EXCHANGE_GOODBYE : EXCHANGE_ANSWERED;
}

static bool may_owe_reply(const void *state)
{
    return ((const struct websocket *)state)->unanswered[TO_UPSTREAM] > 0;
}

static const char *waits_for(const void *state, char text[TRACKER_WAIT_SIZE])
{
    (void)text;
    if (exchange(state) == EXCHANGE_ANSWERED)
        return "reply";
    return exchange(state) == EXCHANGE_GOODBYE ? "close_frame" : "message";
}

const struct tracker websocket_tracker = {
    .name = "websocket",
    .state_size = sizeof(struct websocket),
    .fields = fields,
    .field_count = COUNT_OF(fields),
    .feed = feed,
    .skippable_bytes = skippable_bytes,
    .skip = skip,
    .on_upstream_end = on_upstream_end,
    .goodbye = goodbye,
    .exchange = exchange,
    .may_owe_reply = may_owe_reply,
    .waits_for = waits_for,
};
