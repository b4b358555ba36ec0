#include "protocol/postgresql.h"

#include <endian.h>

#include "protocol/pipeline.h"

enum {
    STARTUP_HEADER_BYTES = 8, /* A length and a code. */
    STARTUP_BYTES_MAX = 10000,
    HEADER_BYTES = 5, /* A type and a length, which counts itself. */
    LENGTH_BYTES = 4,
    CODE_CANCEL = 80877102,
    CODE_SSL = 80877103,
    CODE_GSS = 80877104,
    MAJOR_VERSION = 3,
};

#define FATAL_FIELDS                                                                               \
    "SFATAL\0VFATAL\0C57P01\0Mterminating connection due to administrator command\0\0"
#define FATAL "E\0\0\0\x4f" FATAL_FIELDS
#define TERMINATE "X\0\0\0\x04"
_Static_assert(LENGTH_BYTES + sizeof FATAL_FIELDS - 1 == 0x4f, "the length in FATAL");

/* The numbers of these two are part of the hand-over format. */
enum phase {
    PHASE_STARTUP,
    PHASE_ENCRYPTION_ASKED, /* The upstream answers that with one byte. */
    PHASE_CANCELLING,       /* The upstream answers that by closing. */
    PHASE_AUTHENTICATING,
    PHASE_READY,
};

/* The kinds of request: those messages that are each answered by a ReadyForQuery. */
enum kind {
    KIND_SYNC = 1,
    KIND_SYNC_AFTER_COPY, /* It follows CopyDone or CopyFail. */
    KIND_QUERY,           /* Plus the number of unsynced extended messages ahead of it. */
};

/* The message that is passing in one direction. */
struct message {
    uint8_t header[STARTUP_HEADER_BYTES];
    uint8_t header_size; /* 0 between messages. */
    uint32_t left_bytes; /* Once the header is whole. */
};

struct postgresql {
    struct message messages[DIRECTIONS];
    uint8_t phase;
    struct pipeline pipeline;
    bool in_transaction; /* As of the last ReadyForQuery. */
    bool has_had_request, terminated, said_fatal;

    bool needs_sync;    /* Extended messages have gone, and nothing that ends them. */
    uint32_t unsynced;  /* How many of them, without Flush. */
    uint32_t completed; /* Extended messages that have succeeded since the last ReadyForQuery. */
    bool skipping;      /* After an error, the upstream ignores all before the next Sync. */

    bool copying;          /* The upstream reads COPY data, and ignores Sync. */
    bool after_copy;       /* The client's last message, but for Flush, ended such data. */
    uint32_t copies_ended; /* Ends of data that went before the upstream had asked for that data. */
};

static const struct state_field fields[] = {
    STATE_EACH(struct postgresql, messages[TO_UPSTREAM].header, , UINT8_MAX),
    STATE_EACH(struct postgresql, messages[TO_CLIENT].header, , UINT8_MAX),
    STATE_EACH(struct postgresql, messages, .header_size, STARTUP_HEADER_BYTES),
    STATE_EACH(struct postgresql, messages, .left_bytes, INT32_MAX),
    STATE_FIELD(struct postgresql, phase, PHASE_READY),
    PIPELINE_FIELDS(struct postgresql, pipeline),
    STATE_FIELD(struct postgresql, in_transaction, 1),
    STATE_FIELD(struct postgresql, has_had_request, 1),
    STATE_FIELD(struct postgresql, terminated, 1),
    STATE_FIELD(struct postgresql, said_fatal, 1),
    STATE_FIELD(struct postgresql, needs_sync, 1),
    STATE_FIELD(struct postgresql, unsynced, UINT32_MAX),
    STATE_FIELD(struct postgresql, completed, UINT32_MAX),
    STATE_FIELD(struct postgresql, skipping, 1),
    STATE_FIELD(struct postgresql, copying, 1),
    STATE_FIELD(struct postgresql, after_copy, 1),
    STATE_FIELD(struct postgresql, copies_ended, UINT32_MAX),
};

static bool is_one_of(int type, const char *types)
{
    return type != 0 && strchr(types, type);
}

/* ---- The client's messages, each as soon as its header has passed ---- */

static bool on_startup_message(struct postgresql *self, uint64_t length, uint64_t code)
{
    if (code == CODE_SSL || code == CODE_GSS)
        self->phase = PHASE_ENCRYPTION_ASKED;
    else if (code == CODE_CANCEL)
        self->phase = PHASE_CANCELLING;
    else if (code >> 16 == MAJOR_VERSION)
        self->phase = PHASE_AUTHENTICATING;
    return self->phase != PHASE_STARTUP && length >= STARTUP_HEADER_BYTES &&
           length <= STARTUP_BYTES_MAX;
}

static bool add_request(struct postgresql *self, uint32_t kind, struct tracker_context *context)
{
    self->has_had_request = true;
    self->needs_sync = self->skipping = self->after_copy = false;
    self->unsynced = 0;
    return pipeline_push(&self->pipeline, kind, context);
}

static void on_copy_end(struct postgresql *self)
{
    if (!self->copying && (self->needs_sync || !pipeline_is_empty(&self->pipeline)))
        self->copies_ended++;
    self->copying = false;
    self->after_copy = true;
}

static bool on_client_message(struct postgresql *self, uint8_t type,
                              struct tracker_context *context)
{
    switch (type) {
    case 'Q': /* Query */
    case 'F': /* FunctionCall */
        return self->skipping || add_request(self, KIND_QUERY + self->unsynced, context);
    case 'S': /* Sync */
        return self->copying ||
               add_request(self, self->after_copy ? KIND_SYNC_AFTER_COPY : KIND_SYNC, context);
    case 'P': /* Parse */
    case 'B': /* Bind */
    case 'D': /* Describe */
    case 'E': /* Execute */
    case 'C': /* Close */
        self->needs_sync = true;
        self->after_copy = false;
        return ++self->unsynced < INT32_MAX;
    case 'c': /* CopyDone */
    case 'f': /* CopyFail */
        on_copy_end(self);
        return true;
    case 'X':
        self->terminated = self->said_fatal = true; /* It is leaving, and needs no goodbye. */
        return true;
    default:
        return is_one_of(type, "Hdp"); /* Flush, CopyData, or a step of authentication. */
    }
}

/*
 * At last call, before a message of that type. Only the upstream can say whether a transaction is
 * open, so a pipelined request waits for the answers to those before it.
 */
static bool must_wait(const struct postgresql *self, char type)
{
    return !pipeline_is_empty(&self->pipeline) && !self->needs_sync && !self->copying &&
           is_one_of(type, "QFSPBDEC");
}

/* ---- The upstream's messages, each once it has passed ---- */

static void on_ready_for_query(struct postgresql *self, uint8_t status,
                               struct tracker_context *context)
{
    if (self->phase == PHASE_READY)
        pipeline_pop(&self->pipeline, REQUEST_ANSWERED, context);
    self->phase = PHASE_READY;
    self->in_transaction = status != 'I';
    self->completed = 0;
    if (pipeline_is_empty(&self->pipeline) && !self->needs_sync)
        self->copies_ended = 0;
}

/* After an error in an extended message, each Query before the next Sync is ignored. */
static void on_error(struct postgresql *self, struct tracker_context *context)
{
    struct pipeline *pipeline = &self->pipeline;
    self->copying = false;
    uint32_t first = pipeline_first_kind(pipeline);
    if (pipeline_is_empty(pipeline) ? !self->needs_sync
                                    : first < KIND_QUERY || self->completed >= first - KIND_QUERY)
        return;
    while (!pipeline_is_empty(pipeline) && pipeline_first_kind(pipeline) >= KIND_QUERY)
        pipeline_pop(pipeline, REQUEST_UNANSWERED, context);
    if (pipeline_is_empty(pipeline))
        self->skipping = self->needs_sync = true;
}

/* A client cannot know that its Execute is a COPY, so it has sent a Sync, which is now ignored. */
static void on_copy_in(struct postgresql *self, struct tracker_context *context)
{
    struct pipeline *pipeline = &self->pipeline;
    while (!pipeline_is_empty(pipeline) && pipeline_first_kind(pipeline) == KIND_SYNC)
        pipeline_pop(pipeline, REQUEST_ANSWERED, context);
    self->needs_sync |= pipeline_is_empty(pipeline);
    self->copying = self->copies_ended == 0;
    self->copies_ended -= !self->copying;
}

static bool on_upstream_message(struct postgresql *self, const uint8_t *header,
                                struct tracker_context *context)
{
    if (header[0] == 'Z')
        on_ready_for_query(self, header[HEADER_BYTES], context);
    else if (header[0] == 'E' && self->phase == PHASE_READY)
        on_error(self, context);
    else if (header[0] == 'G')
        on_copy_in(self, context);
    else if (is_one_of(header[0],
                       "123TnCIs")) /* One of these ends each extended message's answer. */
        self->completed++;
    return header[0] != 'W'; /* CopyBothResponse, for replication. */
}

/* ---- Framing ---- */

static size_t skippable_bytes(const void *state, enum direction direction)
{
    return ((const struct postgresql *)state)->messages[direction].left_bytes;
}

static bool end_message(struct postgresql *self, enum direction direction,
                        struct tracker_context *context)
{
    struct message *message = &self->messages[direction];
    bool followed = direction == TO_UPSTREAM || on_upstream_message(self, message->header, context);
    *message = (struct message){0};
    return followed;
}

static struct step skip(void *state, enum direction direction, size_t size,
                        struct tracker_context *context)
{
    struct postgresql *self = state;
    bool ended = (self->messages[direction].left_bytes -= (uint32_t)size) == 0;
    return step_pass_or_give_up(!ended || end_message(self, direction, context), size);
}

/* The size of the header, going by what has been seen so far. ReadyForQuery's takes in its status.
 */
static size_t header_bytes(const struct postgresql *self, enum direction direction)
{
    if (direction == TO_UPSTREAM)
        return self->phase == PHASE_STARTUP ? STARTUP_HEADER_BYTES : HEADER_BYTES;
    return (size_t)HEADER_BYTES + (self->messages[TO_CLIENT].header[0] == 'Z');
}

static bool read_header(struct postgresql *self, enum direction direction,
                        struct tracker_context *context)
{
    struct message *message = &self->messages[direction];
    bool is_typed = self->phase != PHASE_STARTUP;
    uint64_t length = tracker_read_number(message->header + is_typed, LENGTH_BYTES);
    if (length > INT32_MAX || length + is_typed < message->header_size)
        return false;
    message->left_bytes = (uint32_t)(length + is_typed - message->header_size);
    if (!is_typed)
        return on_startup_message(self, length,
                                  tracker_read_number(message->header + LENGTH_BYTES, 4));
    if (direction == TO_UPSTREAM)
        return on_client_message(self, message->header[0], context);
    return is_one_of(message->header[0], "123ACDEGHIKNRSTVWZcdnstv");
}

static struct step feed_header(struct postgresql *self, enum direction direction,
                               struct bytes bytes, struct tracker_context *context)
{
    struct message *message = &self->messages[direction];
    size_t size = tracker_collect(message->header, &message->header_size,
                                  header_bytes(self, direction), bytes);
    if (self->phase == PHASE_STARTUP &&
        message->header[0] != 0) /* Too long, so another protocol. */
        return step_stop(STEP_GIVE_UP);
    if (message->header_size < header_bytes(self, direction))
        return step_pass(size);
    return step_pass_or_give_up(
        read_header(self, direction, context) &&
            (message->left_bytes > 0 || end_message(self, direction, context)),
        size);
}

/* ---- The tracker ---- */

static struct step feed(void *state, enum direction direction, struct bytes bytes,
                        struct tracker_context *context)
{
    struct postgresql *self = state;
    const struct message *message = &self->messages[direction];
    if (message->left_bytes > 0)
        return skip(self, direction, MIN(bytes.size, message->left_bytes), context);
    if (self->phase == PHASE_ENCRYPTION_ASKED) {
        self->phase = PHASE_STARTUP;
        return step_pass_or_give_up(direction == TO_CLIENT && bytes.data[0] == 'N', 1);
    }
    if (self->phase == PHASE_CANCELLING || (self->phase == PHASE_STARTUP && direction == TO_CLIENT))
        return step_stop(STEP_GIVE_UP);
    if (direction == TO_UPSTREAM && message->header_size == 0 &&
        context->stage >= DRAIN_LAST_CALL && must_wait(self, bytes.data[0]))
        return step_stop(STEP_WAIT);
    return feed_header(self, direction, bytes, context);
}

static bool is_in_message(const struct postgresql *self)
{
    return self->messages[TO_UPSTREAM].header_size > 0 || self->messages[TO_CLIENT].header_size > 0;
}

static enum exchange exchange(const void *state)
{
    const struct postgresql *self = state;
    if (is_in_message(self) || (self->phase != PHASE_STARTUP && self->phase != PHASE_READY) ||
        !pipeline_is_empty(&self->pipeline) || self->needs_sync || self->in_transaction)
        return EXCHANGE_PENDING;
    return self->has_had_request ? EXCHANGE_ANSWERED : EXCHANGE_NONE;
}

static void goodbye(void *state, enum direction direction, struct tracker_context *context)
{
    struct postgresql *self = state;
    if (context->stage != DRAIN_CLOSING || self->phase != PHASE_READY || is_in_message(self))
        return;
    bool *said = direction == TO_CLIENT ? &self->said_fatal : &self->terminated;
    if (!*said)
        context->insert = direction == TO_CLIENT ? BYTES(FATAL) : BYTES(TERMINATE);
    *said = true;
}

static size_t open_requests(const void *state)
{
    return pipeline_length(&((const struct postgresql *)state)->pipeline);
}

static const char *waits_for(const void *state, char text[TRACKER_WAIT_SIZE])
{
    const struct postgresql *self = state;
    if (self->phase != PHASE_READY)
        return self->phase == PHASE_CANCELLING ? "cancel" : "startup";
    if (self->copying)
        return "copy";
    if (self->in_transaction)
        return "transaction";
    if (!pipeline_is_empty(&self->pipeline))
        return tracker_count_of(open_requests(self), "query", "queries", text);
    return self->needs_sync ? "sync" : "message";
}

const struct tracker postgresql_tracker = {
    .name = "postgresql",
    .state_size = sizeof(struct postgresql),
    .fields = fields,
    .field_count = COUNT_OF(fields),
    .feed = feed,
    .skippable_bytes = skippable_bytes,
    .skip = skip,
    .goodbye = goodbye,
    .exchange = exchange,
    .open_requests = open_requests,
    .waits_for = waits_for,
};

/* ---- Ahead of TLS ---- */

#define NEEDS_TLS_FIELDS                                                                           \
    "SFATAL\0VFATAL\0C28000\0Mthis server requires TLS: use sslmode=require\0\0"
#define NEEDS_TLS "E\0\0\0\x49" NEEDS_TLS_FIELDS
_Static_assert(LENGTH_BYTES + sizeof NEEDS_TLS_FIELDS - 1 == 0x49, "the length in NEEDS_TLS");

enum postgresql_request postgresql_parse_request(const uint8_t start[POSTGRESQL_REQUEST_BYTES])
{
    uint32_t words[2];
    memcpy(words, start, sizeof words);
    uint32_t length = be32toh(words[0]), code = be32toh(words[1]);
    if (length == STARTUP_HEADER_BYTES && code == CODE_SSL)
        return POSTGRESQL_ASKS_FOR_TLS;
    if (length == STARTUP_HEADER_BYTES && code == CODE_GSS)
        return POSTGRESQL_ASKS_FOR_GSS;
    bool cancels =
        code == CODE_CANCEL && length > STARTUP_HEADER_BYTES && length <= STARTUP_BYTES_MAX;
    return cancels ? POSTGRESQL_CANCELS : POSTGRESQL_STARTS_IN_THE_CLEAR;
}

struct bytes postgresql_answer_request(enum postgresql_request request)
{
    switch (request) {
    case POSTGRESQL_ASKS_FOR_TLS:
        return BYTES("S");
    case POSTGRESQL_ASKS_FOR_GSS:
        return BYTES("N");
    case POSTGRESQL_CANCELS:
        return BYTES("");
    default:
        return BYTES(NEEDS_TLS);
    }
}
