#include "protocol/redis.h"

#include "protocol/pipeline.h"
#include "protocol/redis_session.h"
#include "protocol/resp.h"

/* So many commands that only set up the connection do not count as its first exchange. */
enum { SETUP_COMMANDS_MAX = 8 };

enum command {
    COMMAND_OTHER,
    COMMAND_SETUP,
    COMMAND_MULTI,
    COMMAND_END_MULTI,
    COMMAND_WATCH,
    COMMAND_UNWATCH,
    COMMAND_RESET,
    COMMAND_REPLICATE,
    /* These change what replies look like. */
    COMMAND_MONITOR,
    COMMAND_SUBSCRIBE,
    COMMAND_UNSUBSCRIBE,
    COMMAND_REPLY_ON,
    COMMAND_REPLY_OFF,
    COMMAND_REPLY_SKIP,
};

enum subscription { SUBSCRIPTION_CHANNEL, SUBSCRIPTION_PATTERN, SUBSCRIPTION_SHARD, SUBSCRIPTIONS };

/* What a command waits for. The numbers are part of the hand-over format. */
enum kind {
    KIND_REPLY,
    KIND_MONITOR,
    KIND_RESET,
    KIND_SESSION,                                               /* It is kept in the session. */
    KIND_NO_SUBSCRIPTIONS,                                      /* Plus the enum subscription. */
    KIND_CONFIRMATIONS = KIND_NO_SUBSCRIPTIONS + SUBSCRIPTIONS, /* Plus how many. */
};

/* clang-format off */
#define WORD(text) {text, sizeof(text) - 1}
static const struct word {
    struct bytes text;
    enum command command;
    enum subscription subscription;
} words[] = {
    {WORD("auth"), COMMAND_SETUP, 0},
    {WORD("hello"), COMMAND_SETUP, 0},
    {WORD("select"), COMMAND_SETUP, 0},
    {WORD("readonly"), COMMAND_SETUP, 0},
    {WORD("readwrite"), COMMAND_SETUP, 0},
    {WORD("asking"), COMMAND_SETUP, 0},
    {WORD("multi"), COMMAND_MULTI, 0},
    {WORD("exec"), COMMAND_END_MULTI, 0},
    {WORD("discard"), COMMAND_END_MULTI, 0},
    {WORD("watch"), COMMAND_WATCH, 0},
    {WORD("unwatch"), COMMAND_UNWATCH, 0},
    {WORD("reset"), COMMAND_RESET, 0},
    {WORD("sync"), COMMAND_REPLICATE, 0},
    {WORD("psync"), COMMAND_REPLICATE, 0},
    {WORD("monitor"), COMMAND_MONITOR, 0},
    {WORD("subscribe"), COMMAND_SUBSCRIBE, SUBSCRIPTION_CHANNEL},
    {WORD("psubscribe"), COMMAND_SUBSCRIBE, SUBSCRIPTION_PATTERN},
    {WORD("ssubscribe"), COMMAND_SUBSCRIBE, SUBSCRIPTION_SHARD},
    {WORD("unsubscribe"), COMMAND_UNSUBSCRIBE, SUBSCRIPTION_CHANNEL},
    {WORD("punsubscribe"), COMMAND_UNSUBSCRIBE, SUBSCRIPTION_PATTERN},
    {WORD("sunsubscribe"), COMMAND_UNSUBSCRIBE, SUBSCRIPTION_SHARD},
    {WORD("client reply on"), COMMAND_REPLY_ON, 0},
    {WORD("client reply off"), COMMAND_REPLY_OFF, 0},
    {WORD("client reply skip"), COMMAND_REPLY_SKIP, 0},
};
/* clang-format on */

struct redis {
    struct resp messages[DIRECTIONS];
    struct pipeline pipeline;

    /* As of the last command. */
    uint8_t setup_commands;
    bool has_had_request, in_multi, watching, replies_off, skips_reply;

    /* As of the last reply. */
    uint32_t subscriptions[SUBSCRIPTIONS];
    uint32_t confirmations; /* For the oldest command. */
    bool uses_pushes;       /* RESP 3, where a published message cannot be taken for a reply. */
    bool monitoring, after_attribute;

    struct redis_session session;
    bool has_whole_session; /* It was begun with the connection, by this or an earlier process. */
    uint8_t replay_replies; /* How many are still to come. */
};

static const struct state_field fields[] = {
    RESP_FIELDS(struct redis, messages[TO_UPSTREAM]),
    RESP_FIELDS(struct redis, messages[TO_CLIENT]),
    PIPELINE_FIELDS(struct redis, pipeline),
    STATE_FIELD(struct redis, setup_commands, SETUP_COMMANDS_MAX),
    STATE_FIELD(struct redis, has_had_request, 1),
    STATE_FIELD(struct redis, in_multi, 1),
    STATE_FIELD(struct redis, watching, 1),
    STATE_FIELD(struct redis, replies_off, 1),
    STATE_FIELD(struct redis, skips_reply, 1),
    STATE_EACH(struct redis, subscriptions, , UINT32_MAX),
    STATE_FIELD(struct redis, confirmations, UINT32_MAX),
    STATE_FIELD(struct redis, uses_pushes, 1),
    STATE_FIELD(struct redis, monitoring, 1),
    STATE_FIELD(struct redis, after_attribute, 1),
    REDIS_SESSION_FIELDS(struct redis, session),
    STATE_FIELD(struct redis, has_whole_session, 1),
    STATE_FIELD(struct redis, replay_replies, SESSION_COMMANDS_MAX + 1),
};

static struct word find_word(const struct resp *message)
{
    struct bytes text = resp_words(message);
    for (size_t i = 0; i < COUNT_OF(words); i++)
        if (words[i].text.size == text.size &&
            memcmp(words[i].text.data, text.data, text.size) == 0)
            return words[i];
    bool is_setup = text_starts_with(text, BYTES("client "));
    return (struct word){.command = is_setup ? COMMAND_SETUP : COMMAND_OTHER};
}

/* ---- Commands ---- */

/* Redis refuses these if they have an argument, and what they would have ended stays open. */
static bool takes_no_arguments(enum command command)
{
    return command == COMMAND_END_MULTI || command == COMMAND_UNWATCH || command == COMMAND_RESET;
}

/* A command that fails can only leave a transaction open here which Redis has not opened. */
static void follow_transaction(struct redis *self, enum command command)
{
    if (command == COMMAND_MULTI)
        self->in_multi = true;
    else if (command == COMMAND_RESET || (command == COMMAND_END_MULTI && self->in_multi))
        self->in_multi = self->watching = false;
    else if (!self->in_multi && (command == COMMAND_WATCH || command == COMMAND_UNWATCH))
        self->watching = command == COMMAND_WATCH;
}

/* Follows CLIENT REPLY, and returns whether this command gets a reply. */
static bool follow_reply_mode(struct redis *self, enum command command)
{
    bool skipped = self->skips_reply;
    self->skips_reply = command == COMMAND_REPLY_SKIP && !self->replies_off;
    if (command == COMMAND_REPLY_ON || command == COMMAND_RESET) {
        self->replies_off = false;
        return command == COMMAND_REPLY_ON || !skipped;
    }
    self->replies_off |= command == COMMAND_REPLY_OFF;
    return !skipped && !self->replies_off && !self->skips_reply;
}

static enum session_kind session_kind_of(struct bytes name)
{
    if (text_equals(name, BYTES("auth")) || text_equals(name, BYTES("hello")))
        return SESSION_LOGIN;
    if (text_equals(name, BYTES("select")))
        return SESSION_DATABASE;
    if (text_equals(name, BYTES("readonly")) || text_equals(name, BYTES("readwrite")))
        return SESSION_READ_MODE;
    return text_starts_with(name, BYTES("client setname ")) ? SESSION_NAME : SESSION_NONE;
}

static bool adds_other_state(struct bytes name)
{
    const struct bytes starts[] = {BYTES("client tracking "), BYTES("client no-"),
                                   BYTES("client capa "), BYTES("client import-"), BYTES("asking")};
    for (size_t i = 0; i < COUNT_OF(starts); i++)
        if (text_starts_with(name, starts[i]))
            return true;
    return false;
}

/* Returns whether the command is kept. In MULTI or with no reply, its success cannot be seen. */
static bool follow_session(struct redis *self, enum command command, bool gets_reply)
{
    struct bytes name = resp_words(&self->messages[TO_UPSTREAM]);
    enum session_kind kind = command == COMMAND_SETUP ? session_kind_of(name) : SESSION_NONE;
    if ((command == COMMAND_SETUP && adds_other_state(name)) || text_equals(name, BYTES("quit")) ||
        (command == COMMAND_RESET && !gets_reply) ||
        (kind != SESSION_NONE && (self->in_multi || !gets_reply)))
        session_give_up(&self->session);
    return session_end_command(&self->session, kind);
}

static uint32_t kind_of(struct word word, uint32_t arguments)
{
    if (word.command == COMMAND_MONITOR)
        return KIND_MONITOR;
    if (word.command == COMMAND_RESET)
        return KIND_RESET;
    if (word.command == COMMAND_UNSUBSCRIBE && arguments == 0)
        return KIND_NO_SUBSCRIPTIONS + word.subscription;
    if (word.command == COMMAND_SUBSCRIBE || word.command == COMMAND_UNSUBSCRIBE)
        return KIND_CONFIRMATIONS + arguments;
    return KIND_REPLY;
}

/* Whether the replies from here on cannot be foreseen. */
static bool is_unclear(const struct redis *self, enum command command, uint32_t count)
{
    if (command < COMMAND_MONITOR)
        return command == COMMAND_REPLICATE;
    if (self->in_multi || count > INT32_MAX)
        return true;
    if (command >= COMMAND_REPLY_ON)
        return count != 3;
    return self->replies_off || self->skips_reply || self->monitoring;
}

static bool is_unused(const struct redis *self)
{
    return self->setup_commands == 0 && !self->has_had_request &&
           !resp_has_begun(&self->messages[TO_UPSTREAM]);
}

static bool on_command(struct redis *self, struct tracker_context *context)
{
    const struct resp *message = &self->messages[TO_UPSTREAM];
    if (message->count == 0) { /* An empty line or array gets no reply, but uses up a SKIP. */
        self->skips_reply = false;
        session_end_command(&self->session, SESSION_NONE);
        return true;
    }
    struct word word = find_word(message);
    if (message->count > 1 && takes_no_arguments(word.command))
        word.command = COMMAND_OTHER;
    if (is_unclear(self, word.command, message->count))
        return false;

    bool sets_up = word.command == COMMAND_SETUP || word.command >= COMMAND_REPLY_ON;
    if (sets_up && self->setup_commands < SETUP_COMMANDS_MAX)
        self->setup_commands++;
    else
        self->has_had_request = true;
    follow_transaction(self, word.command);
    bool gets_reply = follow_reply_mode(self, word.command);
    bool is_kept = follow_session(self, word.command, gets_reply);
    return !gets_reply ||
           pipeline_push(&self->pipeline,
                         is_kept ? KIND_SESSION : kind_of(word, message->count - 1), context);
}

/* ---- Replies ---- */

static void answer(struct redis *self, struct tracker_context *context)
{
    self->confirmations = 0;
    pipeline_pop(&self->pipeline, REQUEST_ANSWERED, context);
}

static bool is_subscribed(const struct redis *self)
{
    const uint32_t *counts = self->subscriptions;
    return counts[SUBSCRIPTION_CHANNEL] || counts[SUBSCRIPTION_PATTERN] ||
           counts[SUBSCRIPTION_SHARD];
}

/* In RESP 2 a subscriber can send nothing whose reply looks like a published message. */
static bool gets_messages_as_arrays(const struct redis *self)
{
    return !self->uses_pushes && is_subscribed(self);
}

static bool is_published(const struct redis *self, const struct resp *reply)
{
    struct bytes word = resp_words(reply);
    return reply->type == '*' && gets_messages_as_arrays(self) &&
           (text_equals(word, BYTES("message")) || text_equals(word, BYTES("pmessage")) ||
            text_equals(word, BYTES("smessage")));
}

/* Each is a simple string that starts with a time. */
static bool is_monitored(const struct redis *self, const struct resp *reply)
{
    return self->monitoring && reply->type == '+' && reply->words[0] >= '0' &&
           reply->words[0] <= '9';
}

/* A confirmation gives the number of subscriptions left. Channels and patterns are added together.
 */
static void on_confirmation(struct redis *self, enum subscription which, const struct resp *reply,
                            struct tracker_context *context)
{
    uint32_t *counts = self->subscriptions, others = 0;
    if (which != SUBSCRIPTION_SHARD)
        others =
            counts[which == SUBSCRIPTION_CHANNEL ? SUBSCRIPTION_PATTERN : SUBSCRIPTION_CHANNEL];
    counts[which] = reply->number - MIN(others, reply->number);
    self->uses_pushes = reply->type == '>';

    uint32_t kind = pipeline_first_kind(&self->pipeline);
    if (kind >= KIND_CONFIRMATIONS ? ++self->confirmations >= kind - KIND_CONFIRMATIONS
                                   : kind == KIND_NO_SUBSCRIPTIONS + which && counts[which] == 0)
        answer(self, context);
}

static bool may_be_confirmation(const struct redis *self, const struct resp *reply)
{
    bool expected = pipeline_first_kind(&self->pipeline) >= KIND_NO_SUBSCRIPTIONS;
    return reply->count == 3 &&
           (reply->type == '>' ||
            (reply->type == '*' && (expected || gets_messages_as_arrays(self))));
}

static bool is_error(const struct resp *reply)
{
    return reply->type == '-' || reply->type == '!';
}

static bool on_reply(struct redis *self, struct tracker_context *context)
{
    const struct resp *reply = &self->messages[TO_CLIENT];
    self->after_attribute = reply->type == '|';
    if (may_be_confirmation(self, reply)) {
        struct word word = find_word(reply);
        if (word.command == COMMAND_SUBSCRIBE || word.command == COMMAND_UNSUBSCRIBE) {
            on_confirmation(self, word.subscription, reply, context);
            return true;
        }
    }
    if (self->after_attribute || reply->type == '>' || is_published(self, reply) ||
        is_monitored(self, reply))
        return true;
    /* Redis may greet with an error. A later one may mean that it has refused a CLIENT REPLY. */
    if (pipeline_is_empty(&self->pipeline))
        return reply->type == '-' && !self->has_had_request;

    uint32_t kind = pipeline_first_kind(&self->pipeline);
    if (kind == KIND_MONITOR && reply->type == '+')
        self->monitoring = true;
    if (kind == KIND_RESET && reply->type == '+') {
        self->monitoring = false;
        memset(self->subscriptions, 0, sizeof self->subscriptions);
        session_reset(&self->session);
    }
    if (kind == KIND_SESSION)
        session_on_reply(&self->session, !is_error(reply));
    answer(self, context);
    return true;
}

/* ---- Detaching ---- */

static bool can_detach(const void *state)
{
    const struct redis *self = state;
    return (self->has_whole_session || is_unused(self)) && !self->session.incomplete &&
           !is_subscribed(self) && !self->monitoring && !self->replies_off && !self->skips_reply;
}

static struct bytes attach(void *state)
{
    struct redis *self = state;
    struct bytes commands = session_replay(&self->session);
    self->replay_replies = (uint8_t)(self->session.count + 1);
    self->messages[TO_CLIENT] = (struct resp){0};
    self->has_had_request = false;
    return commands;
}

/* The last reply is PING's, which may be refused to a client that has yet to log in. */
static enum replay read_replayed(struct redis *self, const struct resp *reply)
{
    struct bytes error = is_error(reply) ? resp_words(reply) : BYTES("");
    if (text_starts_with(error, BYTES("loading")) || text_starts_with(error, BYTES("busy")) ||
        text_starts_with(error, BYTES("err max number")))
        return REPLAY_TOO_EARLY;
    if (self->replay_replies <= 1)
        return REPLAY_DONE;
    self->replay_replies--;
    return is_error(reply) ? REPLAY_FAILED : REPLAY_RUNNING;
}

static enum replay feed_replay(void *state, struct bytes bytes)
{
    struct redis *self = state;
    struct resp *reply = &self->messages[TO_CLIENT];
    enum replay replay = REPLAY_RUNNING;
    for (size_t size = 0; bytes.size > 0 && replay == REPLAY_RUNNING;
         bytes = text_after(bytes, size)) {
        enum resp_result result = resp_feed(reply, TO_CLIENT, bytes, &size);
        if (result == RESP_MALFORMED)
            return REPLAY_FAILED;
        if (result == RESP_COMPLETE) {
            replay = read_replayed(self, reply);
            *reply = (struct resp){0};
        }
    }
    return replay == REPLAY_DONE && bytes.size > 0 ? REPLAY_FAILED : replay;
}

/* ---- The tracker ---- */

static struct step conclude(struct redis *self, enum direction direction, enum resp_result result,
                            size_t size, struct tracker_context *context)
{
    if (result != RESP_COMPLETE)
        return step_pass_or_give_up(result == RESP_INCOMPLETE, size);
    bool followed = direction == TO_UPSTREAM ? on_command(self, context) : on_reply(self, context);
    self->messages[direction] = (struct resp){0};
    return step_pass_or_give_up(followed, size);
}

static bool is_in_transaction(const struct redis *self)
{
    return self->in_multi || self->watching;
}

static struct step feed(void *state, enum direction direction, struct bytes bytes,
                        struct tracker_context *context)
{
    struct redis *self = state;
    struct resp *message = &self->messages[direction];
    if (direction == TO_UPSTREAM && !resp_has_begun(message) && !is_in_transaction(self)) {
        if (context->stage >= DRAIN_LAST_CALL && self->has_had_request)
            return step_stop(STEP_REFUSE);
        if (context->detaching && can_detach(self))
            return step_stop(STEP_WAIT);
    }
    self->has_whole_session |= direction == TO_UPSTREAM && is_unused(self);
    size_t size = 0;
    enum resp_result result = resp_feed(message, direction, bytes, &size);
    if (direction == TO_UPSTREAM)
        session_add_bytes(&self->session, (struct bytes){bytes.data, size});
    return conclude(self, direction, result, size, context);
}

static size_t skippable_bytes(const void *state, enum direction direction)
{
    const struct redis *self = state;
    size_t size = resp_skippable_bytes(&self->messages[direction]);
    const struct redis_session *session = &self->session;
    bool may_be_kept = direction == TO_UPSTREAM && size <= SESSION_BYTES_MAX &&
                       !session->draft_is_cut && !session->incomplete;
    return may_be_kept ? 0 : size;
}

static struct step skip(void *state, enum direction direction, size_t size,
                        struct tracker_context *context)
{
    struct redis *self = state;
    if (direction == TO_UPSTREAM)
        session_add_bytes(&self->session, (struct bytes){NULL, size});
    return conclude(self, direction, resp_skip(&self->messages[direction], size), size, context);
}

static enum exchange exchange(const void *state)
{
    const struct redis *self = state;
    if (resp_has_begun(&self->messages[TO_UPSTREAM]) ||
        resp_has_begun(&self->messages[TO_CLIENT]) || self->after_attribute ||
        !pipeline_is_empty(&self->pipeline) || is_in_transaction(self))
        return EXCHANGE_PENDING;
    return self->has_had_request ? EXCHANGE_ANSWERED : EXCHANGE_NONE;
}

static size_t open_requests(const void *state)
{
    return pipeline_length(&((const struct redis *)state)->pipeline);
}

static const char *waits_for(const void *state, char text[TRACKER_WAIT_SIZE])
{
    const struct redis *self = state;
    if (is_in_transaction(self))
        return "transaction";
    if (!pipeline_is_empty(&self->pipeline))
        return tracker_count_of(open_requests(self), "reply", "replies", text);
    return resp_has_begun(&self->messages[TO_UPSTREAM]) ? "command" : "message";
}

const struct tracker redis_tracker = {
    .name = "redis",
    .state_size = sizeof(struct redis),
    .fields = fields,
    .field_count = COUNT_OF(fields),
    .feed = feed,
    .skippable_bytes = skippable_bytes,
    .skip = skip,
    .can_detach = can_detach,
    .attach = attach,
    .feed_replay = feed_replay,
    .exchange = exchange,
    .open_requests = open_requests,
    .waits_for = waits_for,
};
