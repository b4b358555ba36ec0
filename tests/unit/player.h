/*
 * Plays a conversation through tracking.h as the relay does, with no sockets. The unit tests and
 * the fuzzers share it, so it checks with assert().
 */
#pragma once

#undef NDEBUG
#include <assert.h>
#include <stdlib.h>

#include "protocol/line.h"
#include "protocol/tracking.h"

/* The goodbyes, spelled out apart from the code that says them. */
#define CLOSE_HEADER "Connection: close\r\n"
#define GOAWAY(id) "\0\0\x08\x07\0\0\0\0\0" id "\0\0\0\0"
#define FIRST_GOAWAY GOAWAY("\x7f\xff\xff\xff")
#define PING "\0\0\x08\x06\0\0\0\0\0lulld-go"
#define PING_ACK "\0\0\x08\x06\x01\0\0\0\0lulld-go"
#define CLOSE_1012 "\x88\x02\x03\xf4"
#define MASKED_CLOSE_1012 "\x88\x82\x10\x20\x30\x40\x13\xd4"
#define FATAL_57P01                                                                                \
    "E\0\0\0\x4fSFATAL\0VFATAL\0C57P01\0Mterminating connection due to administrator command\0\0"
#define TERMINATE "X\0\0\0\x04"

/* As BYTES(), for a static initializer. */
#define LITERAL(text)                                                                              \
    {                                                                                              \
        text, sizeof(text) - 1                                                                     \
    }

/* How the bytes are handed to the tracker. None of this may change the outcome. */
struct style {
    size_t piece_bytes;   /* The most at a time; 0 for no limit. */
    bool skips;           /* What may pass unseen does. */
    size_t restore_bytes; /* It is saved and restored each time that so many have passed; or 0. */
};

struct player {
    struct tracking tracking;
    struct tracker_context context;
    enum protocol protocol;
    struct style style;
    bool has_made_up_state; /* So nothing is promised about its output. */

    struct buffer sent[DIRECTIONS], relayed[DIRECTIONS];
    size_t taken[DIRECTIONS]; /* Of `sent`. The rest waits, or was refused. */
    bool refused[DIRECTIONS], upstream_ended;
    size_t unsaved_bytes, skipped_bytes;
    size_t requests[REQUEST_UNANSWERED + 1], duration_ms;
    struct buffer trace; /* All that could be seen from outside, after each turn. */
};

static inline bool are_same_bytes(struct bytes a, struct bytes b)
{
    return a.size == b.size && memcmp(a.data, b.data, a.size) == 0;
}

static inline void player_count(struct tracker_context *context, enum request_event event,
                                uint32_t duration_ms)
{
    struct player *player = CONTAINER_OF(context, struct player, context);
    player->requests[event]++;
    player->duration_ms += event == REQUEST_ANSWERED ? duration_ms : 0;
}

static inline void player_start(struct player *player, enum protocol protocol, struct style style)
{
    *player = (struct player){.protocol = protocol,
                              .style = style,
                              .context = {.now_ms = UINT32_MAX - 99, .on_request = player_count}};
    int result = tracking_start(&player->tracking, protocol);
    assert(result == 0);
}

static inline void player_free(struct player *player)
{
    tracking_stop(&player->tracking, NULL);
    for (enum direction direction = 0; direction < DIRECTIONS; direction++) {
        buffer_free(&player->sent[direction]);
        buffer_free(&player->relayed[direction]);
    }
    buffer_free(&player->trace);
}

static inline bool player_is_closed(const struct player *player)
{
    return player->context.stage == DRAIN_CLOSING;
}

static inline size_t player_open_requests(const struct player *player)
{
    const struct tracker *tracker = player->tracking.tracker;
    return tracker && tracker->open_requests ? tracker->open_requests(player->tracking.state) : 0;
}

static inline const char *player_waits_for(const struct player *player)
{
    static char text[TRACKER_WAIT_SIZE];
    const struct tracker *tracker = player->tracking.tracker;
    return tracker ? tracker->waits_for(player->tracking.state, text) : "";
}

/* Comparing the two states is what finds a member that is missing from a table of fields. */
static inline void player_hand_over(struct player *player)
{
    struct tracking *before = &player->tracking, after = {0};
    struct buffer saved = {0};
    tracking_save(before, &saved);
    int result = tracking_restore(&after, record_of(&saved));
    assert(result == 0 && after.tracker == before->tracker);
    assert(!after.tracker || memcmp(after.state, before->state, after.tracker->state_size) == 0);
    buffer_free(&saved);
    tracking_stop(before, NULL);
    *before = after;
    player->unsaved_bytes = 0;
}

/* Returns whether it took them all. */
static inline bool player_feed(struct player *player, enum direction direction, struct bytes bytes)
{
    struct buffer *out = &player->relayed[direction];
    size_t size_before = buffer_size(out);
    struct fed fed = tracking_feed(&player->tracking, direction, bytes, out, &player->context);
    assert(fed.size <= bytes.size && (fed.size == bytes.size) == (fed.rest == STEP_PASS));
    assert(fed.rewritten || buffer_size(out) == size_before);
    assert(fed.rest != STEP_WAIT || direction == TO_UPSTREAM);
    /* The relay keeps nothing that was refused, so to go on would leave a gap. */
    assert(fed.size == 0 || !player->refused[direction] || player->has_made_up_state);
    if (!fed.rewritten)
        buffer_append(out, bytes.data, fed.size);
    player->taken[direction] += fed.size;
    player->refused[direction] |= fed.rest == STEP_REFUSE;
    return fed.rest == STEP_PASS;
}

static inline void player_skip(struct player *player, enum direction direction, struct bytes bytes)
{
    tracking_skip(&player->tracking, direction, bytes.size, &player->context);
    buffer_append(&player->relayed[direction], bytes.data, bytes.size);
    player->taken[direction] += bytes.size;
    player->skipped_bytes += bytes.size;
    player_feed(player, direction, BYTES(""));
}

static inline void player_offer(struct player *player, enum direction direction, struct bytes bytes)
{
    const struct style *style = &player->style;
    while (bytes.size > 0) {
        size_t skippable = tracking_skippable_bytes(&player->tracking, direction);
        struct bytes piece = {bytes.data, MIN(bytes.size, style->piece_bytes ?: SIZE_MAX)};
        if (style->skips && skippable > 0) {
            piece.size = MIN(piece.size, skippable);
            player_skip(player, direction, piece);
        } else if (!player_feed(player, direction, piece)) {
            return;
        }
        bytes = text_after(bytes, piece.size);
        player->unsaved_bytes += piece.size;
        if (style->restore_bytes && player->unsaved_bytes >= style->restore_bytes)
            player_hand_over(player);
    }
}

static inline void player_offer_clients_input(struct player *player)
{
    if (!player->refused[TO_UPSTREAM] && !player_is_closed(player))
        player_offer(
            player, TO_UPSTREAM,
            text_after(buffer_bytes(&player->sent[TO_UPSTREAM]), player->taken[TO_UPSTREAM]));
}

static inline void player_say_goodbyes(struct player *player)
{
    player_feed(player, TO_UPSTREAM, BYTES(""));
    player_feed(player, TO_CLIENT, BYTES(""));
}

static inline void player_close(struct player *player)
{
    player->context.stage = DRAIN_CLOSING;
    player_say_goodbyes(player);
}

static inline void player_end_turn(struct player *player)
{
    player_offer_clients_input(player);
    player_say_goodbyes(player);
    if (tracking_is_over(&player->tracking, player->context.stage))
        player_close(player);

    const size_t *requests = player->requests;
    assert(player->has_made_up_state ||
           requests[REQUEST_BEGUN] == requests[REQUEST_ANSWERED] + requests[REQUEST_UNANSWERED] +
                                          player_open_requests(player));
    const size_t seen[] = {(size_t)player->tracking.tracker,
                           tracking_exchange(&player->tracking),
                           tracking_can_detach(&player->tracking),
                           player->context.stage,
                           player->taken[TO_UPSTREAM],
                           player->taken[TO_CLIENT],
                           buffer_size(&player->relayed[TO_UPSTREAM]),
                           buffer_size(&player->relayed[TO_CLIENT]),
                           requests[REQUEST_BEGUN],
                           requests[REQUEST_ANSWERED],
                           requests[REQUEST_UNANSWERED],
                           player->duration_ms};
    buffer_append(&player->trace, seen, sizeof seen);
    record_put_text(&player->trace, player_waits_for(player));
}

/* ---- Turns ---- */

static inline void player_send(struct player *player, enum direction direction, struct bytes bytes)
{
    if (player_is_closed(player) || (direction == TO_CLIENT && player->upstream_ended))
        return;
    buffer_append(&player->sent[direction], bytes.data, bytes.size);
    if (direction == TO_CLIENT)
        player_offer(player, direction, bytes);
    player_end_turn(player);
}

static inline void player_drain(struct player *player, enum drain_stage stage)
{
    player->context.stage = MAX(player->context.stage, stage);
    player_end_turn(player);
}

static inline void player_pass_time(struct player *player, uint32_t span_ms)
{
    player->context.now_ms += span_ms;
    player_end_turn(player);
}

static inline void player_end_upstream(struct player *player)
{
    player->upstream_ended = true;
    tracking_on_upstream_end(&player->tracking, &player->context);
    player_end_turn(player);
}

/* ---- Detaching ---- */

static inline void player_set_detaching(struct player *player, bool detaching)
{
    player->context.detaching = detaching;
    player_end_turn(player);
}

static inline bool player_is_ready_to_detach(const struct player *player)
{
    enum exchange exchange = tracking_exchange(&player->tracking);
    return tracking_can_detach(&player->tracking) &&
           (exchange == EXCHANGE_NONE || exchange == EXCHANGE_ANSWERED);
}

/* Returns what the next upstream gets first. That is valid until the player is next used. */
static inline struct bytes player_attach(struct player *player)
{
    assert(player_is_ready_to_detach(player));
    if (player->style.restore_bytes)
        player_hand_over(player);
    return player->tracking.tracker->attach(player->tracking.state);
}

/* Stops at the piece that decides it. */
static inline enum replay player_answer_replay(struct player *player, struct bytes bytes)
{
    enum replay replay = REPLAY_RUNNING;
    while (bytes.size > 0 && replay == REPLAY_RUNNING) {
        struct bytes piece = {bytes.data, MIN(bytes.size, player->style.piece_bytes ?: SIZE_MAX)};
        replay = player->tracking.tracker->feed_replay(player->tracking.state, piece);
        bytes = text_after(bytes, piece.size);
        if (player->style.restore_bytes == 1)
            player_hand_over(player);
    }
    return replay == REPLAY_DONE && bytes.size > 0 ? REPLAY_FAILED : replay;
}

static inline bool players_agree(const struct player *a, const struct player *b)
{
    return are_same_bytes(buffer_bytes(&a->trace), buffer_bytes(&b->trace)) &&
           are_same_bytes(buffer_bytes(&a->relayed[TO_UPSTREAM]),
                          buffer_bytes(&b->relayed[TO_UPSTREAM])) &&
           are_same_bytes(buffer_bytes(&a->relayed[TO_CLIENT]),
                          buffer_bytes(&b->relayed[TO_CLIENT]));
}

/* ---- That the output is the input, apart from the goodbye ---- */

/* The changes that a drain may make, each at most once. */
static const struct edit {
    enum protocol protocol;
    enum direction direction;
    enum { EDIT_INSERT, EDIT_SWALLOW, EDIT_REPLACE_VALUE } kind;
    struct bytes text; /* '?' stands for any byte. */
} edits[] = {
    {PROTOCOL_HTTP, TO_CLIENT, EDIT_INSERT, LITERAL(CLOSE_HEADER)},
    {PROTOCOL_HTTP, TO_CLIENT, EDIT_REPLACE_VALUE, LITERAL("connection:")},
    {PROTOCOL_HTTP, TO_CLIENT, EDIT_INSERT, LITERAL(GOAWAY("????") PING)},
    {PROTOCOL_HTTP, TO_CLIENT, EDIT_INSERT, LITERAL(GOAWAY("????"))},
    {PROTOCOL_HTTP, TO_UPSTREAM, EDIT_SWALLOW, LITERAL(PING_ACK)},
    {PROTOCOL_HTTP, TO_CLIENT, EDIT_INSERT, LITERAL(CLOSE_1012)},
    {PROTOCOL_HTTP, TO_UPSTREAM, EDIT_INSERT, LITERAL(MASKED_CLOSE_1012)},
    {PROTOCOL_POSTGRESQL, TO_CLIENT, EDIT_INSERT, LITERAL(FATAL_57P01)},
    {PROTOCOL_POSTGRESQL, TO_UPSTREAM, EDIT_INSERT, LITERAL(TERMINATE)},
};

/* Takes what matches off the front, and returns whether that was the whole pattern. */
static inline bool take_pattern(struct bytes *bytes, struct bytes pattern)
{
    for (size_t i = 0; i < pattern.size; i++, *bytes = text_after(*bytes, 1))
        if (bytes->size == 0 || (pattern.data[i] != '?' && pattern.data[i] != bytes->data[0]))
            return false;
    return true;
}

static inline struct bytes take_line(struct bytes *bytes)
{
    const char *end = memchr(bytes->data, '\n', bytes->size);
    struct bytes line = {bytes->data, end ? (size_t)(end + 1 - bytes->data) : bytes->size};
    *bytes = text_after(*bytes, line.size);
    return line;
}

/* The conversation may end, or the tracker give up, when an edit is only half made. */
static inline bool take_edit(const struct edit *edit, bool is_followed, struct bytes *in,
                             struct bytes *out)
{
    if (edit->kind == EDIT_INSERT)
        return take_pattern(out, edit->text);
    if (edit->kind == EDIT_SWALLOW)
        return take_pattern(in, edit->text) || (is_followed && in->size == 0);
    if (!text_starts_with(*in, edit->text) || !text_starts_with(*out, edit->text))
        return false;
    struct bytes old = text_after(take_line(in), edit->text.size);
    struct bytes new = text_after(take_line(out), edit->text.size);
    if (are_same_bytes(new, BYTES(" close\r\n")))
        return true;
    if (is_followed)
        return new.size == 0;
    return new.size <= old.size &&are_same_bytes(new, text_after(old, old.size - new.size));
}

static inline bool is_edited_copy(const struct player *player, enum direction direction,
                                  struct bytes in, struct bytes out, unsigned unused_edits)
{
    if (are_same_bytes(in, out))
        return true;
    size_t same = 0;
    while (same < MIN(in.size, out.size) && in.data[same] == out.data[same])
        same++;
    for (size_t at = same + 1; at-- > 0;) {
        for (unsigned i = 0; i < COUNT_OF(edits); i++) {
            struct bytes in_rest = text_after(in, at), out_rest = text_after(out, at);
            if (unused_edits & 1U << i && edits[i].protocol == player->protocol &&
                edits[i].direction == direction &&
                take_edit(&edits[i], player->tracking.tracker != NULL, &in_rest, &out_rest) &&
                is_edited_copy(player, direction, in_rest, out_rest, unused_edits & ~(1U << i)))
                return true;
        }
    }
    return false;
}

/* With no drain every byte is relayed. In one, all up to a point are, with a goodbye. */
static inline bool player_was_faithful(const struct player *player)
{
    bool drained = player->context.stage != DRAIN_NONE;
    for (enum direction direction = 0; direction < DIRECTIONS; direction++) {
        struct bytes in = buffer_bytes(&player->sent[direction]);
        in.size = drained || player->context.detaching ? player->taken[direction] : in.size;
        if (!is_edited_copy(player, direction, in, buffer_bytes(&player->relayed[direction]),
                            drained ? ~0U : 0))
            return false;
    }
    return true;
}
