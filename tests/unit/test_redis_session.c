/* Detaching a Redis client: what is kept of its session, and how that is replayed. */
#include "script.h"

#include "protocol/redis.h"
#include "protocol/redis_session.h"
#include "protocol/tracker_state.h"

#define SECRET "hunter2"
#define AUTH "*2\r\n$4\r\nAUTH\r\n$7\r\n" SECRET "\r\n"
#define OTHER_AUTH "AUTH bob b\r\n"
#define HELLO "HELLO 3\r\n"
#define SELECT(number) "SELECT " #number "\r\n"
#define NAME(name) "CLIENT SETNAME " #name "\r\n"
#define GET "GET k\r\n"
#define OK "+OK\r\n"
#define NIL "$-1\r\n"
#define PONG "+PONG\r\n"
#define MAP "%2\r\n$6\r\nserver\r\n$5\r\nredis\r\n$7\r\nmodules\r\n*0\r\n"
#define ERROR "-ERR no\r\n"
#define LOADING "-LOADING Redis is loading the dataset in memory\r\n"
#define TIMES_4(text) text text text text
#define BYTES_512 TIMES_4(TIMES_4(TIMES_4("01234567")))
#define REPLAYS(commands) ATTACH(commands SESSION_PING)

/* clang-format off */
TEST_SCRIPTS(what_is_replayed, PROTOCOL_REDIS,
    SCRIPT("nothing but a PING for a new client",
        CAN_DETACH, REPLAYS("")),
    SCRIPT("the commands that set up the session, in order and as they were sent",
        CLIENT(AUTH HELLO GET "\r\nselect 3\n" NAME(a) "CLIENT SETINFO a b\r\nREADONLY\r\n"),
        UPSTREAM(OK MAP NIL OK OK OK OK),
        REPLAYS(AUTH HELLO "select 3\n" NAME(a) "READONLY\r\n")),
    SCRIPT("only the last of a kind",
        CLIENT(SELECT(1) NAME(a) "READONLY\r\n" SELECT(2) "READWRITE\r\n" NAME(b)),
        UPSTREAM(OK OK OK OK OK OK), REPLAYS(SELECT(2) "READWRITE\r\n" NAME(b))),
    SCRIPT("every change of user, so that the last one holds",
        CLIENT(AUTH SELECT(1) OTHER_AUTH AUTH), UPSTREAM(OK OK OK OK),
        REPLAYS(AUTH SELECT(1) OTHER_AUTH AUTH)),
    SCRIPT("a login that is repeated stays ahead of what needed it",
        CLIENT(AUTH SELECT(1) AUTH), UPSTREAM(OK OK OK), REPLAYS(AUTH SELECT(1))),
    SCRIPT("no command that failed",
        CLIENT(OTHER_AUTH AUTH SELECT(3) SELECT(99) HELLO NAME(a)),
        UPSTREAM(ERROR OK OK ERROR "!2\r\nno\r\n" OK), REPLAYS(AUTH SELECT(3) NAME(a))),
    SCRIPT("a reply that comes in the middle of the next command",
        CLIENT(SELECT(99) "SEL"), UPSTREAM(ERROR), CLIENT("ECT 2\r\n"), UPSTREAM(OK),
        REPLAYS(SELECT(2))),
    SCRIPT("only what came after RESET",
        CLIENT(AUTH SELECT(3) "RESET\r\n" OTHER_AUTH), UPSTREAM(OK OK "+RESET\r\n" OK),
        REPLAYS(OTHER_AUTH)),
    SCRIPT("unless that failed",
        CLIENT(SELECT(3) "RESET\r\n"), UPSTREAM(OK ERROR), REPLAYS(SELECT(3))),
    SCRIPT("a long command that is not kept does no harm",
        CLIENT(SELECT(3) "*2\r\n$3\r\nGET\r\n$1024\r\n" BYTES_512 BYTES_512 "\r\n" NAME(a)),
        UPSTREAM(OK NIL OK), REPLAYS(SELECT(3) NAME(a))),
    SCRIPT("the session goes on growing after a replay",
        CLIENT(AUTH SELECT(1)), UPSTREAM(OK OK), REPLAYS(AUTH SELECT(1)),
        ANSWER(OK OK PONG, REPLAY_DONE), CLIENT(SELECT(2)), UPSTREAM(OK), REPLAYS(AUTH SELECT(2))))

TEST_SCRIPTS(what_forbids_detaching, PROTOCOL_REDIS,
    SCRIPT("too many bytes",
        CLIENT("*2\r\n$4\r\nAUTH\r\n$512\r\n" BYTES_512 "\r\n"), UPSTREAM(OK), CANNOT_DETACH),
    SCRIPT("too many commands",
        CLIENT(TIMES_4(AUTH OTHER_AUTH)), UPSTREAM(TIMES_4(OK OK)), CAN_DETACH,
        CLIENT(SELECT(1)), UPSTREAM(OK), SAFE, CANNOT_DETACH),
    SCRIPT("a SELECT in a transaction",
        CLIENT("MULTI\r\n" SELECT(1) "EXEC\r\n"), UPSTREAM(OK "+QUEUED\r\n*1\r\n" OK), SAFE,
        CANNOT_DETACH),
    SCRIPT("a SELECT that gets no reply",
        CLIENT("CLIENT REPLY SKIP\r\n" SELECT(1)), CANNOT_DETACH),
    SCRIPT("a RESET that gets no reply",
        CLIENT("CLIENT REPLY SKIP\r\nRESET\r\n"), CANNOT_DETACH),
    SCRIPT("replies that are off, for as long as they are",
        CLIENT("CLIENT REPLY OFF\r\n"), CANNOT_DETACH, CLIENT("CLIENT REPLY ON\r\n"), UPSTREAM(OK),
        CAN_DETACH, CLIENT("CLIENT REPLY SKIP\r\n"), CANNOT_DETACH, CLIENT(GET), CAN_DETACH),
    SCRIPT("a subscription, for as long as it lasts",
        CLIENT("SUBSCRIBE a\r\n"), UPSTREAM("*3\r\n$9\r\nsubscribe\r\n$1\r\na\r\n:1\r\n"),
        CANNOT_DETACH, CLIENT("RESET\r\n"), UPSTREAM("+RESET\r\n"), CAN_DETACH),
    SCRIPT("MONITOR", CLIENT("MONITOR\r\n"), UPSTREAM(OK), CANNOT_DETACH),
    SCRIPT("tracking", CLIENT("CLIENT TRACKING ON\r\n"), CANNOT_DETACH),
    SCRIPT("NO-EVICT", CLIENT("CLIENT NO-EVICT ON\r\n"), CANNOT_DETACH),
    SCRIPT("ASKING", CLIENT("ASKING\r\n"), CANNOT_DETACH),
    SCRIPT("QUIT", CLIENT("QUIT\r\n"), UPSTREAM(OK), CANNOT_DETACH))

TEST_SCRIPTS(waiting_for_the_next_upstream, PROTOCOL_REDIS,
    SCRIPT("a command that has begun goes on, and the next waits",
        CLIENT(SELECT(3) "GE"), DETACHING, CLIENT("T k\r\n"), CLIENT_SENDS(GET), UPSTREAM(OK NIL),
        SAFE, REPLAYS(SELECT(3)), ANSWER(OK PONG, REPLAY_DONE), GO_ON, UPSTREAM_GETS(GET),
        UPSTREAM(NIL), SAFE, REQUESTS(3, 3, 0)),
    SCRIPT("a transaction goes on to its end",
        CLIENT("WATCH k\r\n"), DETACHING, UPSTREAM(OK), WAITS_FOR("transaction"),
        CLIENT("MULTI\r\n" GET "EXEC\r\n"), CLIENT_SENDS(GET),
        UPSTREAM(OK "+QUEUED\r\n*1\r\n" NIL), SAFE),
    SCRIPT("a command that waits goes on once the client cannot be detached",
        CLIENT("MONITOR\r\n"), DETACHING, CLIENT_SENDS(GET), CAN_DETACH, UPSTREAM(OK),
        UPSTREAM_GETS(GET)))

#define SET_UP CLIENT(AUTH HELLO), UPSTREAM(OK MAP), REPLAYS(AUTH HELLO)

TEST_SCRIPTS(answers_to_a_replay, PROTOCOL_REDIS,
    SCRIPT("it is done with the last byte of the PING's reply",
        SET_UP, ANSWER(OK MAP "+PONG\r", REPLAY_RUNNING), ANSWER("\n", REPLAY_DONE), UNUSED,
        REQUESTS(2, 2, 0)),
    SCRIPT("the PING may be refused",
        REPLAYS(""), ANSWER("-NOAUTH Authentication required.\r\n", REPLAY_DONE)),
    SCRIPT("no other command may", SET_UP, ANSWER("-WRONGPASS no\r\n", REPLAY_FAILED)),
    SCRIPT("nor the last of them", SET_UP, ANSWER(OK ERROR PONG, REPLAY_FAILED)),
    SCRIPT("another protocol", SET_UP, ANSWER("HTTP/1.1 400", REPLAY_FAILED)),
    SCRIPT("a reply too many", SET_UP, ANSWER(OK MAP PONG OK, REPLAY_FAILED)),
    SCRIPT("a Redis that is loading is tried again",
        SET_UP, ANSWER(OK MAP LOADING, REPLAY_TOO_EARLY), REPLAYS(AUTH HELLO),
        ANSWER(OK MAP PONG, REPLAY_DONE)),
    SCRIPT("so is one that is full",
        SET_UP, ANSWER("-ERR max number of clients reached\r\n", REPLAY_TOO_EARLY)))
/* clang-format on */

static bool holds_secret(const struct player *player)
{
    return memmem(player->tracking.state, redis_tracker.state_size, SECRET, strlen(SECRET));
}

TEST(a_password_is_wiped_once_it_is_not_needed)
{
    const char *const endings[][2] = {
        {"", ERROR}, {"RESET\r\n", OK "+RESET\r\n"}, {"CLIENT TRACKING ON\r\n", ""}};
    for (size_t i = 0; i < COUNT_OF(endings) * COUNT_OF(styles); i++) {
        struct player player;
        player_start(&player, PROTOCOL_REDIS, styles[i / COUNT_OF(endings)]);
        player_send(&player, TO_UPSTREAM, BYTES("SET k " SECRET "\r\n"));
        player_send(&player, TO_CLIENT, BYTES(OK));
        assert_false(holds_secret(&player));
        player_send(&player, TO_UPSTREAM, BYTES(AUTH));
        assert_true(holds_secret(&player));
        player_send(&player, TO_UPSTREAM, bytes_of(endings[i % COUNT_OF(endings)][0]));
        player_send(&player, TO_CLIENT, bytes_of(endings[i % COUNT_OF(endings)][1]));
        assert_false(holds_secret(&player));
        player_free(&player);
    }
}

TEST(half_an_answer_is_forgotten_at_the_next_attempt)
{
    struct player player;
    player_start(&player, PROTOCOL_REDIS, (struct style){0});
    player_attach(&player);
    assert_int_equal(player_answer_replay(&player, BYTES("$9\r\nab")), REPLAY_RUNNING);
    player_hand_over(&player);
    redis_tracker.attach(player.tracking.state);
    assert_int_equal(player_answer_replay(&player, BYTES(PONG)), REPLAY_DONE);
    player_free(&player);
}

/* Hands it over as a version would that had none of the session's fields. */
static void forget_session(struct player *player)
{
    enum { SESSION_FIELD_COUNT = 10 };
    struct tracker older = redis_tracker;
    struct buffer saved = {0};
    older.field_count -= SESSION_FIELD_COUNT;
    tracker_state_put(&older, player->tracking.state, &saved);
    memset(player->tracking.state, 0, older.state_size);
    assert_true(tracker_state_get(&redis_tracker, player->tracking.state, record_of(&saved)));
    buffer_free(&saved);
}

TEST(a_session_that_began_in_an_older_version_is_not_replayed)
{
    struct bytes command = BYTES(AUTH);
    for (size_t size = 0; size <= command.size; size++) {
        struct player player;
        player_start(&player, PROTOCOL_REDIS, (struct style){0});
        player_send(&player, TO_UPSTREAM, (struct bytes){command.data, size});
        forget_session(&player);
        player_send(&player, TO_UPSTREAM, text_after(command, size));
        player_send(&player, TO_CLIENT, BYTES(OK));
        assert_int_equal(player_is_ready_to_detach(&player), size == 0);
        player_free(&player);
    }
}

TEST_MAIN(cmocka_unit_test(what_is_replayed), cmocka_unit_test(what_forbids_detaching),
          cmocka_unit_test(waiting_for_the_next_upstream), cmocka_unit_test(answers_to_a_replay),
          cmocka_unit_test(a_password_is_wiped_once_it_is_not_needed),
          cmocka_unit_test(half_an_answer_is_forgotten_at_the_next_attempt),
          cmocka_unit_test(a_session_that_began_in_an_older_version_is_not_replayed))
