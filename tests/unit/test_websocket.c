/* The tracker for WebSocket. */
#include "conversation.h"

#include "protocol/websocket.h"

#define REQUEST "GET / HTTP/1.1\r\nUpgrade: websocket\r\nConnection: Upgrade\r\n\r\n"
#define RESPONSE "HTTP/1.1 101 Switching\r\nConnection: Upgrade\r\nUpgrade: WebSocket\r\n\r\n"
#define CONNECTED CLIENT(REQUEST), UPSTREAM(RESPONSE)
/* Frames, by their first byte. */
#define PLAIN(first) first "\2hi"
#define MASKED(first) first "\x82maskhi"
#define TEXT "\x81"
#define CLOSE "\x88"
#define TOLD LAST_CALL, UPSTREAM_GETS(MASKED_CLOSE_1012)
#define WAITS_FOR_CLOSE IS(EXCHANGE_GOODBYE, "close_frame")

/* clang-format off */
TEST_SCRIPTS(safe_points, PROTOCOL_HTTP,
    SCRIPT("between messages, whoever spoke last",
        CONNECTED, SAFE, REQUESTS(1, 1, 0), CLIENT(TEXT "\x82maskh"), WAITS_FOR("message"),
        CLIENT("i"), SAFE, UPSTREAM(TEXT), WAITS_FOR("message"), UPSTREAM("\0"), SAFE),
    SCRIPT("a ping between fragments ends no message",
        CONNECTED, UPSTREAM(PLAIN("\1") PLAIN("\x89") PLAIN("\0")), WAITS_FOR("message"),
        UPSTREAM(PLAIN("\x80")), SAFE),
    SCRIPT("longer lengths, and compression",
        CONNECTED, UPSTREAM("\xc2\x7e\0\1x"), SAFE, CLIENT("\x82\xff\0\0\0\1\0\0\0\1maskx"),
        WAITS_FOR("message")),
    SCRIPT("a client that does not mask", CONNECTED, CLIENT(PLAIN(TEXT)), GIVEN_UP),
    SCRIPT("an unknown opcode", CONNECTED, UPSTREAM(PLAIN("\x83")), GIVEN_UP),
    SCRIPT("a fragment of nothing", CONNECTED, UPSTREAM(PLAIN("\x80")), GIVEN_UP),
    SCRIPT("a length with its top bit set",
        CONNECTED, UPSTREAM("\x82\x7f\x80\0\0\0\0\0\0\0"), GIVEN_UP))

TEST_SCRIPTS(goodbyes, PROTOCOL_HTTP,
    SCRIPT("the upstream is told first, and heard until it answers",
        CONNECTED, DRAIN, CLIENT(MASKED(TEXT)), SAFE, TOLD, WAITS_FOR_CLOSE,
        CLIENT_SENDS(MASKED(TEXT)), UPSTREAM(PLAIN(TEXT)), UPSTREAM_SENDS(PLAIN(CLOSE)),
        CLIENT_GETS(CLOSE_1012), CLOSED),
    SCRIPT("a FIN is an answer", CONNECTED, TOLD, UPSTREAM_ENDS, CLIENT_GETS(CLOSE_1012), CLOSED),
    SCRIPT("an upstream that does not answer",
        CONNECTED, TOLD, AFTER_MS(WEBSOCKET_CLOSE_WAIT_MS - 1), WAITS_FOR_CLOSE, AFTER_MS(1),
        CLIENT_GETS(CLOSE_1012), CLOSED),
    SCRIPT("no message is torn",
        CONNECTED, CLIENT(MASKED("\1")), UPSTREAM(PLAIN("\1")), LAST_CALL, AFTER_MS(1000),
        CLIENT_SENDS(MASKED("\x80") MASKED(TEXT)), UPSTREAM_GETS(MASKED("\x80") MASKED_CLOSE_1012),
        AFTER_MS(1000), WAITS_FOR("message"), UPSTREAM_SENDS(PLAIN("\x80") PLAIN(TEXT)),
        CLIENT_GETS(PLAIN("\x80") CLOSE_1012), CLOSED),
    SCRIPT("the wait for the answer starts when the upstream is told",
        CONNECTED, CLIENT(MASKED("\1")), LAST_CALL, AFTER_MS(1000), CLIENT(MASKED("\x80")),
        UPSTREAM_GETS(MASKED_CLOSE_1012), WAITS_FOR_CLOSE),
    SCRIPT("a message right behind a handshake that ends after last call",
        CLIENT(REQUEST), LAST_CALL, UPSTREAM(RESPONSE TEXT "\2h"), UPSTREAM_GETS(MASKED_CLOSE_1012),
        UPSTREAM("i"), WAITS_FOR_CLOSE),
    SCRIPT("peers that have closed need none",
        CONNECTED, CLIENT(MASKED(CLOSE)), UPSTREAM(PLAIN(CLOSE)), DRAIN, CLOSED),
    SCRIPT("a client that is closing still gets the upstream's answer",
        CONNECTED, CLIENT(MASKED(CLOSE)), LAST_CALL, WAITS_FOR_CLOSE, UPSTREAM(PLAIN(CLOSE)),
        CLOSED),
    SCRIPT("a client gets no second Close", CONNECTED, UPSTREAM(PLAIN(CLOSE)), TOLD, CLOSED))
/* clang-format on */

TEST(a_goodbye_is_finished_by_a_process_that_is_not_draining)
{
    struct player player;
    player_start(&player, PROTOCOL_HTTP, styles[0]);
    player_send(&player, TO_UPSTREAM, BYTES(REQUEST));
    player_send(&player, TO_CLIENT, BYTES(RESPONSE));
    player_drain(&player, DRAIN_LAST_CALL);
    player_hand_over(&player);
    player.context.stage = DRAIN_NONE;
    player_send(&player, TO_CLIENT, BYTES(PLAIN(CLOSE)));
    assert_bytes_equal(buffer_bytes(&player.relayed[TO_CLIENT]), BYTES(RESPONSE CLOSE_1012));
    player_free(&player);
}

static void make_frame(enum direction direction, unsigned first_byte, int work)
{
    size_t size = first_byte & 8 ? random_below(4) : any_size();
    unsigned mask_bit = direction == TO_UPSTREAM ? 0x80 : 0;
    size_t length_bytes = size < 126 ? 0 : one_in(2) ? 2 : 8;
    begin_message(direction, work, 1);
    put_number(first_byte, 1);
    put_number(mask_bit | (length_bytes == 0 ? size : length_bytes == 2 ? 126 : 127), 1);
    put_number(size, length_bytes);
    put_payload(size + (mask_bit ? 4 : 0));
}

static void make_conversation(void)
{
    made.requests = 1;
    begin_request(1);
    put(REQUEST);
    begin_answer(TO_CLIENT, -1);
    put(RESPONSE);
    for (size_t left = random_below(12); left > 0; left--) {
        enum direction direction = one_in(2) ? TO_UPSTREAM : TO_CLIENT;
        bool more = one_in(3);
        make_frame(direction, more ? 0x01 : 0x82, more);
        while (more) {
            if (one_in(3))
                make_frame(direction, one_in(2) ? 0x89 : 0x8a, 0);
            more = one_in(2);
            make_frame(direction, more ? 0x00 : 0x80, more - 1);
        }
    }
    for (enum direction direction = 0; direction < DIRECTIONS; direction++)
        if (one_in(2))
            make_frame(direction, 0x88, 0);
}

TEST(generated_conversations)
{
    check_conversations(PROTOCOL_HTTP, make_conversation, 200);
}

TEST_MAIN(cmocka_unit_test(safe_points), cmocka_unit_test(goodbyes),
          cmocka_unit_test(a_goodbye_is_finished_by_a_process_that_is_not_draining),
          cmocka_unit_test(generated_conversations))
