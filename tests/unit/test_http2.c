/* The tracker for HTTP/2. */
#include "conversation.h"

#include "protocol/http2.h"

#define PREFACE "PRI * HTTP/2.0\r\n\r\nSM\r\n\r\n"
#define FRAME(size, type, flags, id) "\0\0" size type flags "\0\0\0" id
#define SETTINGS FRAME("\0", "\4", "\0", "\0")
#define HEADERS(flags, id) FRAME("\2", "\1", flags, id) "hh"
#define OPEN(id) HEADERS("\4", id)
#define WHOLE(id) HEADERS("\5", id) /* With END_STREAM. */
#define CONTINUATION(flags, id) FRAME("\1", "\x09", flags, id) "h"
#define DATA(id) FRAME("\3", "\0", "\0", id) "\0\0\0"
#define LAST_DATA(id) FRAME("\0", "\0", "\1", id)
#define RESET(id) FRAME("\4", "\3", "\0", id) "\0\0\0\x08"
#define ID(id) "\0\0\0" id
#define CONNECTED CLIENT(PREFACE SETTINGS), UPSTREAM(SETTINGS)
#define TOLD DRAIN, CLIENT_GETS(FIRST_GOAWAY PING)

/* clang-format off */
TEST_SCRIPTS(safe_points, PROTOCOL_HTTP,
    SCRIPT("streams end in any order",
        CONNECTED, UNUSED, CLIENT(WHOLE("\1") OPEN("\3") WHOLE("\5")), WAITS_FOR("3_streams"),
        UPSTREAM(WHOLE("\5") OPEN("\1") DATA("\1") LAST_DATA("\1")), WAITS_FOR("stream"),
        CLIENT(LAST_DATA("\3")), UPSTREAM(OPEN("\3") WHOLE("\3")), SAFE, REQUESTS(3, 3, 0)),
    SCRIPT("the upstream speaks first",
        UPSTREAM(SETTINGS), CLIENT(PREFACE SETTINGS WHOLE("\1")), WAITS_FOR("stream")),
    SCRIPT("or in the middle of the preface",
        CLIENT("PRI * HTTP/2.0\r"), UPSTREAM(SETTINGS),
        CLIENT("\n\r\nSM\r\n\r\n" SETTINGS WHOLE("\1")), WAITS_FOR("stream")),
    SCRIPT("a stream is open until both sides have ended it",
        CONNECTED, CLIENT(OPEN("\1")), UPSTREAM(WHOLE("\1")), WAITS_FOR("stream"),
        UPSTREAM(RESET("\1")), SAFE, REQUESTS(1, 1, 0)),
    SCRIPT("frames that cross a reset open nothing",
        CONNECTED, CLIENT(OPEN("\1")), UPSTREAM(RESET("\1")), CLIENT(DATA("\1") WHOLE("\1")), SAFE,
        CLIENT(WHOLE("\3") RESET("\3")), UPSTREAM(OPEN("\3")), SAFE, REQUESTS(2, 0, 2)),
    SCRIPT("no GOAWAY could name a cancelled stream before the upstream's SETTINGS",
        CLIENT(PREFACE SETTINGS WHOLE("\1") RESET("\1")), WAITS_FOR("frame"), UPSTREAM(SETTINGS),
        SAFE),
    SCRIPT("a header block goes on after END_STREAM",
        CONNECTED, CLIENT(WHOLE("\1")), UPSTREAM(HEADERS("\1", "\1") CONTINUATION("\0", "\1")),
        WAITS_FOR("frame"), UPSTREAM(CONTINUATION("\4", "\1")), SAFE),
    SCRIPT("a pushed stream, with padding",
        CONNECTED, CLIENT(WHOLE("\1")),
        UPSTREAM(FRAME("\6", "\5", "\x0c", "\1") "\1" ID("\2") "\0" WHOLE("\1")),
        WAITS_FOR("stream"), UPSTREAM(WHOLE("\2")), SAFE, REQUESTS(1, 1, 0)),
    SCRIPT("the upstream's GOAWAY ends the streams past its id",
        CONNECTED, CLIENT(WHOLE("\1") WHOLE("\3")), UPSTREAM(GOAWAY(ID("\1"))),
        CLIENT(WHOLE("\5")), WAITS_FOR("stream"), UPSTREAM(WHOLE("\1")), SAFE),
    SCRIPT("an upgrade from HTTP/1",
        CLIENT("GET / HTTP/1.1\r\nUpgrade: h2c\r\n\r\n"),
        UPSTREAM("HTTP/1.1 101 Switching\r\nUpgrade: h2c\r\n\r\n" SETTINGS),
        CLIENT(PREFACE SETTINGS), WAITS_FOR("stream"), UPSTREAM(WHOLE("\1")), SAFE),
    SCRIPT("a wrong preface", CLIENT("PRI * HTTP/2.0\r\n\r\nXX"), GIVEN_UP),
    SCRIPT("no SETTINGS", CLIENT(PREFACE WHOLE("\1")), GIVEN_UP),
    SCRIPT("a frame inside a header block",
        CONNECTED, CLIENT(HEADERS("\0", "\1") DATA("\1")), GIVEN_UP, REQUESTS(1, 0, 1)),
    SCRIPT("a PING that is too short", CONNECTED, UPSTREAM(FRAME("\1", "\6", "\0", "\0")), GIVEN_UP))

TEST_SCRIPTS(goodbyes, PROTOCOL_HTTP,
    SCRIPT("the whole of it, with a stream that crosses the first GOAWAY",
        CONNECTED, CLIENT(WHOLE("\1")), TOLD, UPSTREAM(WHOLE("\1")), SAFE, CLIENT(WHOLE("\3")),
        CLIENT_SENDS(PING_ACK), WAITS_FOR("stream"), UPSTREAM(WHOLE("\3")),
        CLIENT_GETS(GOAWAY(ID("\3"))), CLOSED),
    SCRIPT("a stream past the last GOAWAY is not relayed",
        CONNECTED, CLIENT(WHOLE("\1")), UPSTREAM(WHOLE("\1")), TOLD,
        CLIENT_SENDS(PING_ACK WHOLE("\3")), CLIENT_GETS(GOAWAY(ID("\1"))), CLOSED,
        REQUESTS(1, 1, 0)),
    SCRIPT("a client that does not answer is closed at last call",
        CONNECTED, CLIENT(WHOLE("\1")), UPSTREAM(WHOLE("\1")), TOLD, SAFE, LAST_CALL,
        CLIENT_GETS(GOAWAY(ID("\1"))), CLOSED),
    SCRIPT("no HEADERS is dropped while a stream is open",
        CONNECTED, CLIENT(WHOLE("\1")), TOLD, LAST_CALL, CLIENT(WHOLE("\3")),
        WAITS_FOR("2_streams")),
    SCRIPT("not before the upstream's SETTINGS",
        CLIENT(PREFACE SETTINGS WHOLE("\1")), DRAIN, WAITS_FOR("stream"), UPSTREAM(SETTINGS),
        CLIENT_GETS(FIRST_GOAWAY PING)),
    SCRIPT("not inside a frame or a header block",
        CONNECTED, CLIENT(WHOLE("\1")), UPSTREAM(FRAME("\2", "\1", "\0", "\1") "h"), DRAIN,
        UPSTREAM("h" CONTINUATION("\0", "\1")), WAITS_FOR("stream"),
        UPSTREAM_SENDS(CONTINUATION("\4", "\1") DATA("\1")),
        CLIENT_GETS(CONTINUATION("\4", "\1") FIRST_GOAWAY PING DATA("\1"))),
    SCRIPT("a new channel is told only once it has a stream",
        CONNECTED, DRAIN, UNUSED, CLIENT(WHOLE("\1")), CLIENT_GETS(FIRST_GOAWAY PING)),
    SCRIPT("one that is never used", CONNECTED, CLOSE_UNUSED, CLIENT_GETS(GOAWAY(ID("\0")))),
    SCRIPT("no GOAWAY raises the upstream's id",
        CONNECTED, CLIENT(WHOLE("\1") WHOLE("\3")), UPSTREAM(GOAWAY(ID("\1"))), DRAIN,
        CLIENT_GETS(GOAWAY(ID("\1")) PING), CLIENT_SENDS(PING_ACK), UPSTREAM(WHOLE("\1")),
        CLIENT_GETS(GOAWAY(ID("\1"))), CLOSED),
    SCRIPT("the answers to other PINGs pass",
        CONNECTED, CLIENT(WHOLE("\1") PING_ACK), TOLD,
        CLIENT(PING FRAME("\x08", "\6", "\1", "\0") "lulld-g!"), CLIENT_SENDS(PING_ACK),
        CLIENT(PING_ACK)),
    SCRIPT("giving up loses nothing that was held back as a possible answer",
        CONNECTED, CLIENT(OPEN("\1")), TOLD, CLIENT_SENDS("\0\0"),
        UPSTREAM(CONTINUATION("\4", "\1") DATA("\1")), LAST_CALL, UPSTREAM_GETS("\0\0"),
        CLIENT("\0\0\1\0\0\0\1"), GIVEN_UP))
/* clang-format on */

/* ---- Generated conversations ---- */

enum { TYPE_DATA, TYPE_HEADERS, TYPE_RESET = 3, TYPE_SETTINGS, TYPE_PROMISE, TYPE_CONTINUE = 9 };
enum { END_STREAM = 1, END_HEADERS = 4, STREAMS = 4 };

static void put_header(size_t size, unsigned type, unsigned flags, unsigned id)
{
    put_number(size, 3);
    put_number(type, 1);
    put_number(flags, 1);
    put_number(id, 4);
}

static void put_frame(unsigned type, unsigned flags, unsigned id)
{
    size_t size = any_size();
    put_header(size, type, flags, id);
    put_payload(size);
}

static void put_header_block(unsigned flags, unsigned id)
{
    bool more = one_in(4);
    put_frame(TYPE_HEADERS, flags | (more ? 0 : END_HEADERS), id);
    while (more) {
        more = one_in(2);
        put_frame(TYPE_CONTINUE, more ? 0 : END_HEADERS, id);
    }
}

static void make_preface(void)
{
    bool upstream_is_first = one_in(2);
    size_t line_size = upstream_is_first ? 1 : strlen("PRI * HTTP/2.0\r\n");
    if (upstream_is_first) {
        begin_answer(TO_CLIENT, 0);
        put_bytes(BYTES(SETTINGS));
    }
    /* No work is lost inside the preface, but at first it could be an HTTP/1 request. */
    for (size_t at = 0, size = line_size; at < strlen(PREFACE); at += size, size = 1) {
        begin_answer(TO_UPSTREAM, 0);
        put_bytes((struct bytes){&PREFACE[at], size});
    }
    begin_answer(TO_UPSTREAM, 0);
    put_bytes(BYTES(SETTINGS));
    begin_answer(TO_CLIENT, 0);
    put_bytes(BYTES(SETTINGS));
}

static void make_frame_of_no_stream(void)
{
    begin_message(one_in(2) ? TO_UPSTREAM : TO_CLIENT, 0, AT_ONCE);
    if (one_in(3))
        put_frame(0x42, 0xff, 1); /* An extension. */
    else
        put_bytes(one_in(2) ? BYTES(PING_ACK) : BYTES(FRAME("\x08", "\6", "\1", "\0") "lull-not"));
}

struct stream {
    unsigned id;
    int opening; /* The message. */
    bool ended[DIRECTIONS];
};

/* Each side of a stream is one piece of work. */
static void continue_stream(struct stream *stream)
{
    enum direction direction = one_in(2) ? TO_UPSTREAM : TO_CLIENT;
    bool ends = one_in(2);
    if (stream->ended[direction])
        return;
    if (one_in(8)) {
        begin_answer(direction, stream->ended[TO_UPSTREAM] + stream->ended[TO_CLIENT] - 2);
        put_header(4, TYPE_RESET, 0, stream->id);
        put_number(8, 4);
        stream->ended[TO_UPSTREAM] = stream->ended[TO_CLIENT] = true;
        return;
    }
    begin_message(direction, -ends, stream->opening);
    if (one_in(2))
        put_header_block(ends ? END_STREAM : 0, stream->id);
    else
        put_frame(TYPE_DATA, ends ? END_STREAM : 0, stream->id);
    stream->ended[direction] = ends;
}

static void make_conversation(void)
{
    struct stream streams[STREAMS];
    size_t count = 0, wanted = made.requests = 1 + random_below(STREAMS);
    make_preface();
    for (size_t open = 0; count < wanted || open > 0;) {
        if (one_in(10))
            make_frame_of_no_stream();
        if (count < wanted && (open == 0 || one_in(4))) {
            bool ends = one_in(2);
            begin_request(2 - ends);
            streams[count] = (struct stream){(unsigned)count * 0x10002 + 1, made.count - 1, {ends}};
            put_header_block(ends ? END_STREAM : 0, streams[count++].id);
        }
        open = 0;
        for (struct stream *stream = streams; stream < streams + count; stream++) {
            continue_stream(stream);
            open += !stream->ended[TO_UPSTREAM] || !stream->ended[TO_CLIENT];
        }
    }
}

TEST(generated_conversations)
{
    check_conversations(PROTOCOL_HTTP, make_conversation, 100);
}

TEST(one_stream_too_many_costs_only_the_tracker)
{
    struct player player;
    player_start(&player, PROTOCOL_HTTP, styles[0]);
    player_send(&player, TO_UPSTREAM, BYTES(PREFACE SETTINGS));
    for (unsigned i = 0; i <= HTTP2_STREAMS_MAX; i++) {
        if (i == HTTP2_STREAMS_MAX)
            player_hand_over(&player);
        assert_non_null(player.tracking.tracker);
        char frame[] = FRAME("\0", "\1", "\5", "\0");
        frame[7] = (char)(i >> 7);
        frame[8] = (char)(i << 1 | 1);
        player_send(&player, TO_UPSTREAM, (struct bytes){frame, sizeof frame - 1});
    }
    assert_null(player.tracking.tracker);
    assert_true(player_was_faithful(&player));
    player_free(&player);
}

TEST_MAIN(cmocka_unit_test(safe_points), cmocka_unit_test(goodbyes),
          cmocka_unit_test(generated_conversations),
          cmocka_unit_test(one_stream_too_many_costs_only_the_tracker))
