/*
 * Tables of scripts for a tracker. A script says what each peer sends, what the other gets, and
 * what the tracker reports on the way. Each is played whole and in pieces, with skipping, and with
 * a hand-over after every byte.
 */
#pragma once

#include "unit.h"

#include "player.h"

struct cue {
    enum {
        CUE_END,
        CUE_PASSES,
        CUE_SENDS,
        CUE_GETS,
        CUE_DRAIN,
        CUE_TIME,
        CUE_UPSTREAM_ENDS,
        CUE_DETACHING,
        /* The rest are checks. Each also checks what the peers have got so far. */
        CUE_IS,
        CUE_CLOSED,
        CUE_GIVEN_UP,
        CUE_REQUESTS,
        CUE_CAN_DETACH,
        CUE_ATTACH,
        CUE_REPLAY,
    } kind;
    unsigned number;
    struct bytes text;
};

struct script {
    const char *name;
    const struct cue *cues;
};

/* clang-format off */
#define SCRIPT(name, ...) {name, (const struct cue[]){__VA_ARGS__, {CUE_END, 0, LITERAL("")}}}

/* The peer sends this, and the other gets it. */
#define CLIENT(text) {CUE_PASSES, TO_UPSTREAM, LITERAL(text)}
#define UPSTREAM(text) {CUE_PASSES, TO_CLIENT, LITERAL(text)}
/* The two halves of that, for where they differ. */
#define CLIENT_SENDS(text) {CUE_SENDS, TO_UPSTREAM, LITERAL(text)}
#define UPSTREAM_SENDS(text) {CUE_SENDS, TO_CLIENT, LITERAL(text)}
#define CLIENT_GETS(text) {CUE_GETS, TO_CLIENT, LITERAL(text)}
#define UPSTREAM_GETS(text) {CUE_GETS, TO_UPSTREAM, LITERAL(text)}

#define DRAIN {CUE_DRAIN, DRAIN_BEGUN, LITERAL("")}
#define LAST_CALL {CUE_DRAIN, DRAIN_LAST_CALL, LITERAL("")}
#define CLOSE_UNUSED {CUE_DRAIN, DRAIN_CLOSING, LITERAL("")}
#define AFTER_MS(span_ms) {CUE_TIME, span_ms, LITERAL("")}
#define UPSTREAM_ENDS {CUE_UPSTREAM_ENDS, 0, LITERAL("")}

/* It is open and followed, and in that state. */
#define IS(exchange, word) {CUE_IS, exchange, LITERAL(word)}
#define UNUSED IS(EXCHANGE_NONE, "")
#define SAFE IS(EXCHANGE_ANSWERED, "")
#define WAITS_FOR(word) IS(EXCHANGE_PENDING, word)
#define CLOSED {CUE_CLOSED, 0, LITERAL("")}
#define GIVEN_UP {CUE_GIVEN_UP, 0, LITERAL("")}
#define REQUESTS(begun, answered, unanswered) \
    {CUE_REQUESTS, 0, LITERAL(#begun " " #answered " " #unanswered)}

#define DETACHING {CUE_DETACHING, true, LITERAL("")}
#define GO_ON {CUE_DETACHING, false, LITERAL("")}
#define CAN_DETACH {CUE_CAN_DETACH, true, LITERAL("")}
#define CANNOT_DETACH {CUE_CAN_DETACH, false, LITERAL("")}
/* The client is given another upstream, which gets this first. */
#define ATTACH(text) {CUE_ATTACH, 0, LITERAL(text)}
/* That upstream answers this, with that result. */
#define ANSWER(text, replay) {CUE_REPLAY, replay, LITERAL(text)}
/* clang-format on */

static const struct style styles[] = {
    {0},
    {.piece_bytes = 1},
    {.piece_bytes = 1, .skips = true, .restore_bytes = 1},
    {.piece_bytes = 3},
    {.piece_bytes = 7, .skips = true},
    {.piece_bytes = 61, .skips = true, .restore_bytes = 1},
};

static inline bool cue_holds(const struct cue *cue, struct player *player)
{
    char counts[64];
    switch (cue->kind) {
    case CUE_IS:
        return player->tracking.tracker && !player_is_closed(player) &&
               tracking_exchange(&player->tracking) == cue->number &&
               (cue->text.size == 0 || strcmp(player_waits_for(player), cue->text.data) == 0);
    case CUE_CLOSED:
        return player_is_closed(player);
    case CUE_GIVEN_UP:
        return !player->tracking.tracker;
    case CUE_REQUESTS:
        snprintf(counts, sizeof counts, "%zu %zu %zu", player->requests[REQUEST_BEGUN],
                 player->requests[REQUEST_ANSWERED], player->requests[REQUEST_UNANSWERED]);
        return strcmp(counts, cue->text.data) == 0;
    case CUE_CAN_DETACH:
        return player->tracking.tracker && tracking_can_detach(&player->tracking) == cue->number;
    case CUE_ATTACH:
        return player_is_ready_to_detach(player) &&
               are_same_bytes(player_attach(player), cue->text);
    case CUE_REPLAY:
        return player_answer_replay(player, cue->text) == cue->number;
    default:
        return true;
    }
}

static inline void play_script(const struct script *script, enum protocol protocol, size_t style)
{
    struct player player;
    struct buffer expected[DIRECTIONS] = {0};
    player_start(&player, protocol, styles[style]);
    for (const struct cue *cue = script->cues;; cue++) {
        if (cue->kind == CUE_PASSES || cue->kind == CUE_SENDS)
            player_send(&player, cue->number, cue->text);
        if (cue->kind == CUE_PASSES || cue->kind == CUE_GETS)
            buffer_append(&expected[cue->number], cue->text.data, cue->text.size);
        if (cue->kind == CUE_DRAIN)
            player_drain(&player, cue->number);
        if (cue->kind == CUE_TIME)
            player_pass_time(&player, cue->number);
        if (cue->kind == CUE_UPSTREAM_ENDS)
            player_end_upstream(&player);
        if (cue->kind == CUE_DETACHING)
            player_set_detaching(&player, cue->number);
        if (cue->kind != CUE_END && cue->kind < CUE_IS)
            continue;

        bool has_got = true;
        for (enum direction to = 0; to < DIRECTIONS; to++)
            has_got &=
                are_same_bytes(buffer_bytes(&player.relayed[to]), buffer_bytes(&expected[to]));
        if (!has_got || !cue_holds(cue, &player))
            fail_msg("\"%s\", cue %td, style %zu: %s output, stage %d, exchange %d, word \"%s\"",
                     script->name, cue - script->cues + 1, style, has_got ? "right" : "wrong",
                     player.context.stage, tracking_exchange(&player.tracking),
                     player_waits_for(&player));
        if (cue->kind == CUE_END)
            break;
    }
    assert_true(player_was_faithful(&player));
    player_free(&player);
    buffer_free(&expected[TO_UPSTREAM]);
    buffer_free(&expected[TO_CLIENT]);
}

/* Defines a test that plays each script. */
#define TEST_SCRIPTS(name, protocol, ...)                                                          \
    TEST(name)                                                                                     \
    {                                                                                              \
        const struct script scripts[] = {__VA_ARGS__};                                             \
        for (size_t i = 0; i < COUNT_OF(scripts); i++)                                             \
            for (size_t style = 0; style < COUNT_OF(styles); style++)                              \
                play_script(&scripts[i], protocol, style);                                         \
    }
