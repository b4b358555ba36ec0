/*
 * Property tests of a tracker, over valid conversations that are made up from a seed.
 *
 * A generator lists the messages, what each must come after, and how much work each begins or ends.
 * They are then interleaved at random, byte by byte. A safe point is where no message is half
 * relayed and the work adds up to nothing.
 */
#pragma once

#include "script.h"

enum { MESSAGES_MAX = 512, TURNS_MAX = 8192, AT_ONCE = -1 };

static struct {
    struct buffer bytes[DIRECTIONS];
    struct message {
        enum direction direction;
        size_t start, end; /* In `bytes`. */
        int work;
        int after; /* The message that must have been relayed first, or AT_ONCE. */
    } messages[MESSAGES_MAX];
    int count, last[DIRECTIONS];
    size_t requests;
} made;

/* ---- For generators ---- */

static inline bool one_in(size_t count)
{
    return random_below(count) == 0;
}

#define ANY_OF(...)                                                                                \
    ((const char *const[]){__VA_ARGS__}[random_below(sizeof((const char *const[]){__VA_ARGS__}) /  \
                                                     sizeof(const char *))])

static inline void begin_message(enum direction direction, int work, int after)
{
    assert_true(made.count < MESSAGES_MAX);
    size_t start = buffer_size(&made.bytes[direction]);
    made.last[direction] = made.count;
    made.messages[made.count++] = (struct message){direction, start, start, work, after};
}

/* One that is pipelined, or else waits for all that the upstream has to say so far. */
static inline void begin_request(int work)
{
    begin_message(TO_UPSTREAM, work, one_in(2) ? AT_ONCE : made.last[TO_CLIENT]);
}

/* One that waits for all that the other peer has to say so far. */
static inline void begin_answer(enum direction direction, int work)
{
    begin_message(direction, work, made.last[direction == TO_CLIENT ? TO_UPSTREAM : TO_CLIENT]);
}

static inline void put_bytes(struct bytes bytes)
{
    struct message *message = &made.messages[made.count - 1];
    buffer_append(&made.bytes[message->direction], bytes.data, bytes.size);
    message->end += bytes.size;
}

__attribute__((format(printf, 1, 2))) static inline void put(const char *format, ...)
{
    char text[256];
    va_list arguments;
    va_start(arguments, format);
    vsnprintf(text, sizeof text, format, arguments);
    va_end(arguments);
    put_bytes(bytes_of(text));
}

/* Big-endian. */
static inline void put_number(uint64_t number, size_t size)
{
    while (size-- > 0)
        put_bytes((struct bytes){&(char){(char)(number >> 8 * size)}, 1});
}

/* Bytes that would mislead a tracker that looked at them. */
static inline void put_payload(size_t size)
{
    static const char decoys[] = "\r\n\r\n0\r\n\r\nHTTP/1.1 200 OK\r\n+OK\r\nZ\0\0\0\x05I\x88\0";
    for (size_t at = random_below(sizeof decoys); size > 0; size--, at++)
        put_bytes((struct bytes){&decoys[at % sizeof decoys], 1});
}

static inline size_t any_size(void)
{
    return random_below(one_in(8) ? 200 : 12);
}

static inline void forget_conversation(void)
{
    buffer_free(&made.bytes[TO_UPSTREAM]);
    buffer_free(&made.bytes[TO_CLIENT]);
    made.count = 0;
    made.requests = 0;
    made.last[TO_UPSTREAM] = made.last[TO_CLIENT] = AT_ONCE;
}

/* ---- Playing one ---- */

static inline bool is_safe_point(const struct player *player)
{
    int work = 0;
    for (const struct message *each = made.messages; each < made.messages + made.count; each++) {
        size_t taken = player->taken[each->direction];
        if (taken > each->start && taken < each->end)
            return false;
        work += taken >= each->end ? each->work : 0;
    }
    return work == 0;
}

static inline size_t sendable_bytes(const struct player *player, enum direction direction)
{
    size_t end = 0;
    for (const struct message *each = made.messages; each < made.messages + made.count; each++) {
        if (each->direction != direction)
            continue;
        if (each->after != AT_ONCE &&
            player->taken[made.messages[each->after].direction] < made.messages[each->after].end)
            break;
        end = each->end;
    }
    return player_is_closed(player) ? 0 : end - buffer_size(&player->sent[direction]);
}

struct turn {
    enum drain_stage stage;
    enum direction direction;
    struct bytes bytes;
};

static inline void play_turn(struct player *player, const struct turn *turn)
{
    player_drain(player, turn->stage);
    player_send(player, turn->direction, turn->bytes);
    player_pass_time(player, 3);
}

static inline void check_safe_point(const struct player *player, unsigned seed)
{
    enum exchange exchange = tracking_exchange(&player->tracking);
    bool is_guess = exchange == EXCHANGE_EVENTS || exchange == EXCHANGE_UNFRAMED_EVENTS;
    if (!player->tracking.tracker ||
        is_safe_point(player) != (exchange != EXCHANGE_PENDING && !is_guess))
        fail_msg("seed %u: exchange %d, word \"%s\", after %zu bytes from the client and %zu to it",
                 seed, exchange, player_waits_for(player), player->taken[TO_UPSTREAM],
                 player->taken[TO_CLIENT]);
}

/* Makes up the turns as it plays, since a peer answers only what it has got. Returns how many. */
static inline size_t improvise(struct player *player, unsigned seed, size_t turn_bytes, bool drains,
                               struct turn turns[TURNS_MAX])
{
    size_t total = buffer_size(&made.bytes[TO_UPSTREAM]) + buffer_size(&made.bytes[TO_CLIENT]);
    size_t drain_at = drains ? random_below(total) : SIZE_MAX;
    size_t last_call_at = drains ? drain_at + (one_in(3) ? 0 : random_below(total)) : SIZE_MAX;
    size_t count = 0;
    for (size_t sent = 0;; count++) {
        enum direction direction = one_in(2) ? TO_UPSTREAM : TO_CLIENT;
        if (sendable_bytes(player, direction) == 0)
            direction = direction == TO_CLIENT ? TO_UPSTREAM : TO_CLIENT;
        size_t size = 1 + random_below(turn_bytes), sendable = sendable_bytes(player, direction);
        size = MIN(MIN(size, sendable), sent < drain_at ? drain_at - sent : SIZE_MAX);
        if (size == 0)
            return count;
        assert_true(count < TURNS_MAX);
        const char *next =
            buffer_data(&made.bytes[direction]) + buffer_size(&player->sent[direction]);
        enum drain_stage stage = sent >= drain_at ? DRAIN_BEGUN : DRAIN_NONE;
        turns[count] =
            (struct turn){sent >= last_call_at ? DRAIN_LAST_CALL : stage, direction, {next, size}};
        play_turn(player, &turns[count]);
        check_safe_point(player, seed);
        sent += size;
    }
}

/* The peers have said all that they can, so a drain must now be able to end. */
static inline void check_ending(struct player *player, bool drains)
{
    if (!drains) {
        assert_int_equal(player->taken[TO_UPSTREAM], buffer_size(&made.bytes[TO_UPSTREAM]));
        assert_int_equal(player->taken[TO_CLIENT], buffer_size(&made.bytes[TO_CLIENT]));
        assert_int_equal(player->requests[REQUEST_BEGUN], made.requests);
        assert_int_equal(player_open_requests(player), 0);
        assert_true(player_was_faithful(player));
    }
    player_drain(player, DRAIN_LAST_CALL);
    player_pass_time(player, 1000);
    assert_true(player_is_closed(player) || tracking_exchange(&player->tracking) == EXCHANGE_NONE);
    assert_true(player_was_faithful(player));
}

static inline void check_conversation(enum protocol protocol, unsigned seed)
{
    static struct turn turns[TURNS_MAX];
    bool drains = seed % 3 > 0;
    struct player first, again;
    /* Turns of one byte test every place for a safe point. Long ones leave room to be split. */
    player_start(&first, protocol, styles[0]);
    improvise(&first, seed, 1, drains, turns);
    check_ending(&first, drains);
    player_free(&first);

    player_start(&first, protocol, styles[0]);
    size_t count = improvise(&first, seed, one_in(2) ? 30 : 300, drains, turns);
    for (size_t style = 1; style < COUNT_OF(styles); style++) {
        if (styles[style].piece_bytes == 1 && styles[style].restore_bytes && seed % 8 > 0)
            continue; /* That is by far the slowest. */
        player_start(&again, protocol, styles[style]);
        for (size_t i = 0; i < count; i++)
            play_turn(&again, &turns[i]);
        if (!players_agree(&first, &again))
            fail_msg("seed %u: style %zu has another outcome", seed, style);
        player_free(&again);
    }
    check_ending(&first, drains);
    player_free(&first);
}

/* LULLD_SEEDS asks for more than the usual number. */
static inline unsigned seed_count(unsigned usual)
{
    const char *asked = getenv("LULLD_SEEDS");
    if (!asked)
        return usual;
    alarm(0); /* That may take any time. */
    return (unsigned)strtoul(asked, NULL, 10);
}

static inline void check_conversations(enum protocol protocol, void (*generate)(void),
                                       unsigned usual_count)
{
    for (unsigned seed = 1, count = seed_count(usual_count); seed <= count; seed++) {
        srandom(seed);
        forget_conversation();
        generate();
        check_conversation(protocol, seed);
    }
    forget_conversation();
}
