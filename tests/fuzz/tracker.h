/*
 * What the trackers' fuzzers share. An input is two bytes that choose how to split it and when to
 * hand over, and then a conversation in which the client speaks first. In that, '^' and a letter
 * is an order:
 *
 *   ^c  the client speaks     ^d  a drain begins    ^t  time passes
 *   ^u  the upstream speaks   ^l  last call         ^e  the upstream ends its output
 *
 *   ^w  the next request is to wait, as for detaching
 *   ^a  if it can be, the client is attached to another upstream, which answers the replay next
 */
#pragma once

#include "../unit/player.h"
#include "fuzz.h"

static inline bool starts_with_order(struct bytes input)
{
    return input.size >= 2 && input.data[0] == '^' && input.data[1] &&
           strchr("cudltewa", input.data[1]);
}

/* Returns whether the client can go on. The outcome is traced, since no split may change it. */
static inline bool attach_and_answer(struct player *player, struct bytes answer)
{
    struct bytes session = player_attach(player);
    record_put_bytes(&player->trace, session.data, session.size);
    enum replay replay = session.size > 0 ? player_answer_replay(player, answer) : REPLAY_DONE;
    record_put_number(&player->trace, replay);
    if (replay != REPLAY_DONE && replay != REPLAY_FAILED) { /* It is held, and then tries again. */
        player_hand_over(player);
        assert(player->has_made_up_state || tracking_can_detach(&player->tracking));
    }
    if (replay == REPLAY_DONE)
        player_set_detaching(player, false);
    return replay == REPLAY_DONE;
}

static inline void play(struct player *player, struct bytes input)
{
    enum direction direction = TO_UPSTREAM;
    unsigned char order = 0;
    while (input.size > 0) {
        size_t size = 0;
        while (size < input.size && !starts_with_order(text_after(input, size)))
            size++;
        struct bytes text = {input.data, size};
        if (order != 'a' || !player_is_ready_to_detach(player) || player_is_closed(player) ||
            player->refused[TO_UPSTREAM])
            player_send(player, direction, text);
        else if (!attach_and_answer(player, text))
            return;
        input = text_after(input, size);
        take_byte(&input);
        order = take_byte(&input);
        if (order == 'c' || order == 'u')
            direction = order == 'c' ? TO_UPSTREAM : TO_CLIENT;
        else if (order == 'd' || order == 'l')
            player_drain(player, order == 'd' ? DRAIN_BEGUN : DRAIN_LAST_CALL);
        else if (order == 't')
            player_pass_time(player, 300);
        else if (order == 'e')
            player_end_upstream(player);
        else if (order == 'w')
            player_set_detaching(player, true);
    }
}

/* A hand-over is slow, so there are few of them. */
static inline struct style take_style(struct bytes *input)
{
    size_t split = take_byte(input), place = take_byte(input);
    return (struct style){.piece_bytes = 1 + split / 2,
                          .skips = split % 2,
                          .restore_bytes = 1 + input->size / 3 + place % (1 + input->size)};
}

/* `opening` is the start of every conversation, to reach the tracker that is meant. */
static inline void check_tracker(enum protocol protocol, struct bytes opening, struct bytes input)
{
    struct player whole, split;
    player_start(&whole, protocol, (struct style){0});
    player_start(&split, protocol, (struct style){0});
    play(&whole, opening);
    play(&split, opening);
    split.style = take_style(&input);
    split.unsaved_bytes = 0;
    play(&whole, input);
    play(&split, input);
    assert(player_was_faithful(&whole));
    assert(players_agree(&whole, &split));
    player_free(&whole);
    player_free(&split);
}
