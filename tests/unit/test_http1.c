/* The tracker for HTTP/1. */
#include "http1_conversation.h"

#include "protocol/pipeline.h"

#define GET "GET / HTTP/1.1\r\nHost: a\r\n\r\n"
#define HEAD "HEAD / HTTP/1.1\r\n\r\n"
#define POST "POST / HTTP/1.1\r\n"
#define CHUNKED "Transfer-Encoding: chunked\r\n\r\n"
#define STATUS "HTTP/1.1 200 OK\r\n"
#define LENGTH "Content-Length: 2\r\n"
#define OK STATUS LENGTH "\r\nok"
#define LAST_OK STATUS LENGTH CLOSE_HEADER "\r\nok"
#define EVENTS STATUS "Content-Type: text/event-stream; charset=utf-8\r\n"
#define FILLER "0123456789012345678901234567890123456789012345678901234567890123456789"
#define BETWEEN_EVENTS IS(EXCHANGE_EVENTS, "event_stream")

/* clang-format off */
TEST_SCRIPTS(safe_points, PROTOCOL_HTTP,
    SCRIPT("one exchange",
        UNUSED, CLIENT("G"), WAITS_FOR("request"), CLIENT("ET / HTTP/1.1\r\n\r\n"),
        WAITS_FOR("response"), UPSTREAM(STATUS LENGTH "\r\no"), WAITS_FOR("response"),
        UPSTREAM("k"), SAFE, REQUESTS(1, 1, 0)),
    SCRIPT("a pipeline remembers which request was HEAD",
        CLIENT(GET HEAD GET), WAITS_FOR("3_responses"), UPSTREAM(OK STATUS LENGTH "\r\n"),
        WAITS_FOR("response"), UPSTREAM(OK), SAFE, REQUESTS(3, 3, 0)),
    SCRIPT("204 and 304 have no body",
        CLIENT(GET), UPSTREAM("HTTP/1.1 204 No Content\r\n\r\n"), SAFE,
        CLIENT(GET), UPSTREAM("HTTP/1.1 304 Not Modified\r\n" LENGTH "\r\n"), SAFE,
        CLIENT(HEAD), UPSTREAM(STATUS CHUNKED), SAFE),
    SCRIPT("1xx is not final",
        CLIENT(POST "Expect: 100-continue\r\n" LENGTH "\r\n"),
        UPSTREAM("HTTP/1.1 100 Continue\r\n\r\n"), WAITS_FOR("request"), CLIENT("ab"),
        UPSTREAM("HTTP/1.1 103 Early Hints\r\n\r\n"), WAITS_FOR("response"), UPSTREAM(OK), SAFE),
    SCRIPT("a response before the end of its request",
        CLIENT(POST LENGTH "\r\na"), UPSTREAM(OK), WAITS_FOR("request"), CLIENT("b"), SAFE),
    SCRIPT("chunks with extensions and trailers",
        CLIENT(POST CHUNKED "A;a=" FILLER "\r\n0\r\n\r\n0\r\n\r\n\r\n0\r\nA: b\r\n"),
        WAITS_FOR("request"), CLIENT("\r\n"), UPSTREAM(STATUS CHUNKED "1 ;a\r\nx\r\n000\r\n\r"),
        WAITS_FOR("response"), UPSTREAM("\n"), SAFE),
    SCRIPT("a body that ends only with the connection",
        CLIENT("GET / HTTP/1.0\r\n\r\n"), UPSTREAM("HTTP/1.0 200 OK\r\n\r\n" OK),
        WAITS_FOR("response"), UPSTREAM_ENDS, SAFE, UPSTREAM_ENDS, REQUESTS(1, 1, 0)),
    SCRIPT("a body that is cut short is no answer",
        CLIENT(GET), UPSTREAM(STATUS LENGTH "\r\no"), UPSTREAM_ENDS, WAITS_FOR("response")),
    SCRIPT("an error that answers no request",
        UPSTREAM("HTTP/1.1 408 Timeout\r\n\r\n"), WAITS_FOR("response"), UPSTREAM_ENDS, UNUSED),
    SCRIPT("long lines, bare LFs, no reason, and a CRLF after a body",
        CLIENT("POST /" FILLER " HTTP/1.1\nA: " FILLER "\nContent-Length:1\n\nx\r\n"),
        UPSTREAM("HTTP/1.1 200\n" LENGTH "\nok"), SAFE),
    SCRIPT("a CONNECT that is refused starts no tunnel",
        CLIENT("CONNECT a:1 HTTP/1.1\r\n\r\n"), UPSTREAM("HTTP/1.1 407 No\r\n" LENGTH "\r\nno"),
        SAFE))

TEST_SCRIPTS(what_cannot_be_followed_is_relayed_untouched, PROTOCOL_HTTP,
    SCRIPT("TLS", CLIENT("\x16\x03\x01"), GIVEN_UP, LAST_CALL, CLIENT(GET), UPSTREAM(OK)),
    SCRIPT("a server that speaks first", UPSTREAM("SSH-2.0"), GIVEN_UP),
    SCRIPT("HTTP/0.9", CLIENT("GET /\r\n"), GIVEN_UP),
    SCRIPT("two lengths", CLIENT(POST LENGTH LENGTH), GIVEN_UP),
    SCRIPT("a list of lengths", CLIENT(POST "Content-Length: 2, 2\r\n"), GIVEN_UP),
    SCRIPT("a signed length", CLIENT(POST "Content-Length: +2\r\n"), GIVEN_UP),
    SCRIPT("a huge length", CLIENT(POST "Content-Length: 18446744073709551617\r\n"), GIVEN_UP),
    SCRIPT("a length and chunks", CLIENT(POST LENGTH CHUNKED), GIVEN_UP),
    SCRIPT("chunks and a length",
        CLIENT(GET), UPSTREAM(STATUS "Transfer-Encoding: chunked\r\n" LENGTH), GIVEN_UP,
        REQUESTS(1, 0, 1)),
    SCRIPT("chunked is not last", CLIENT(POST "Transfer-Encoding: chunked, gzip\r\n"), GIVEN_UP),
    SCRIPT("an empty coding", CLIENT(POST "Transfer-Encoding: gzip, ,chunked\r\n"), GIVEN_UP),
    SCRIPT("chunked twice", CLIENT(POST "Transfer-Encoding: chunked, chunked\r\n"), GIVEN_UP),
    SCRIPT("a tab after chunked", CLIENT(POST "Transfer-Encoding: chunked\t\r\n"), GIVEN_UP),
    SCRIPT("chunks in HTTP/1.0", CLIENT("POST / HTTP/1.0\r\n" CHUNKED), GIVEN_UP),
    SCRIPT("a blank before the colon", CLIENT(POST "Content-Length : 2\r\n"), GIVEN_UP),
    SCRIPT("a folded header", CLIENT(POST LENGTH " 2\r\n"), GIVEN_UP),
    SCRIPT("a huge chunk", CLIENT(POST CHUNKED "10000000000000001\r\n"), GIVEN_UP),
    SCRIPT("a chunk that is too long", CLIENT(POST CHUNKED "1\r\nab"), GIVEN_UP),
    SCRIPT("a bare LF, which may or may not end a chunk's extension",
        CLIENT(POST CHUNKED "1;a\n"), GIVEN_UP),
    SCRIPT("a bare LF after a chunk", CLIENT(POST CHUNKED "1\r\na\n"), GIVEN_UP),
    SCRIPT("a response to nothing", UPSTREAM(OK), GIVEN_UP),
    SCRIPT("a tunnel",
        CLIENT("CONNECT a:1 HTTP/1.1\r\n\r\n"), DRAIN, UPSTREAM(STATUS "\r\n" OK), GIVEN_UP,
        REQUESTS(1, 1, 0)),
    SCRIPT("an upgrade to something else",
        CLIENT(GET), DRAIN,
        UPSTREAM("HTTP/1.1 101 Switching\r\nConnection: Upgrade\r\nUpgrade: tcp\r\n\r\n"),
        GIVEN_UP))

TEST_SCRIPTS(goodbyes, PROTOCOL_HTTP,
    SCRIPT("the header is added",
        CLIENT(GET), DRAIN, UPSTREAM_SENDS(OK), CLIENT_GETS(LAST_OK), CLOSED),
    SCRIPT("the header is replaced",
        CLIENT(GET), DRAIN, UPSTREAM_SENDS(STATUS "connection: keep-alive\r\n" LENGTH "\r\nok"),
        CLIENT_GETS(STATUS "connection: close\r\n" LENGTH "\r\nok"), CLOSED),
    SCRIPT("the header had already passed",
        CLIENT(GET), UPSTREAM(STATUS "Connection: k"), DRAIN, UPSTREAM("eep-alive\r\n" LENGTH),
        CLIENT_GETS(CLOSE_HEADER), UPSTREAM("\r\nok"), CLOSED),
    SCRIPT("giving up in the middle of the header leaves it one line",
        CLIENT(POST CHUNKED), DRAIN, UPSTREAM(STATUS "Connection:"), UPSTREAM_SENDS(" keep-alive"),
        CLIENT("?"), GIVEN_UP, UPSTREAM("\r\n" LENGTH "\r\nok")),
    SCRIPT("only on the last response that is owed",
        CLIENT(GET GET), DRAIN, UPSTREAM(OK), WAITS_FOR("response"),
        UPSTREAM("HTTP/1.1 100 Continue\r\n\r\n"), UPSTREAM_SENDS(OK), CLIENT_GETS(LAST_OK),
        CLOSED),
    SCRIPT("not while another request has begun",
        CLIENT(GET "GET /"), LAST_CALL, UPSTREAM(OK), CLIENT(" HTTP/1.1\r\n\r\n"),
        UPSTREAM_SENDS(OK), CLIENT_GETS(LAST_OK), CLOSED),
    SCRIPT("too late for this response, so on the next",
        CLIENT(GET), UPSTREAM(STATUS LENGTH "\r"), DRAIN, UPSTREAM("\nok"), SAFE, CLIENT(GET),
        UPSTREAM_SENDS(OK), CLIENT_GETS(LAST_OK), CLOSED),
    SCRIPT("no request follows it",
        CLIENT(GET), DRAIN, UPSTREAM(STATUS LENGTH), CLIENT_GETS(CLOSE_HEADER), UPSTREAM("\r\n"),
        CLIENT_SENDS(GET), UPSTREAM("ok"), CLOSED, REQUESTS(1, 1, 0)),
    SCRIPT("an upload still ends after it",
        CLIENT(POST LENGTH "\r\na"), LAST_CALL, UPSTREAM_SENDS(OK), CLIENT_GETS(LAST_OK),
        WAITS_FOR("request"), CLIENT("b"), CLOSED),
    SCRIPT("an idle connection is kept until last call",
        CLIENT(GET), UPSTREAM(OK), DRAIN, SAFE, LAST_CALL, CLOSED),
    SCRIPT("after last call a new channel gets one exchange",
        LAST_CALL, UNUSED, CLIENT_SENDS(GET GET), UPSTREAM_GETS(GET), UPSTREAM_SENDS(OK),
        CLIENT_GETS(LAST_OK), CLOSED))

TEST_SCRIPTS(detaching, PROTOCOL_HTTP,
    SCRIPT("there is nothing to replay, and the next upstream has a first exchange",
        CAN_DETACH, CLIENT(GET), CAN_DETACH, UPSTREAM(OK), ATTACH(""), UNUSED, LAST_CALL,
        CLIENT(GET)),
    SCRIPT("a request that has begun goes on, and the next waits, with no goodbye",
        CLIENT("P"), DETACHING, CLIENT("OST / HTTP/1.1\r\n" LENGTH "\r\nhi"), CLIENT_SENDS(GET),
        WAITS_FOR("response"), UPSTREAM(OK), SAFE, ATTACH(""), GO_ON, UPSTREAM_GETS(GET),
        UPSTREAM(OK), REQUESTS(2, 2, 0)),
    SCRIPT("a request that waits goes on if the upstream pins the connection",
        CLIENT(GET), DETACHING, CLIENT_SENDS(GET), CAN_DETACH, UPSTREAM(LAST_OK),
        UPSTREAM_GETS(GET), CANNOT_DETACH),
    SCRIPT("the client asks to close",
        CLIENT(POST "connection: TE, Close\r\n\r\n"), UPSTREAM(OK), CANNOT_DETACH),
    SCRIPT("or may have, in a line that is too long to see",
        CLIENT(POST "Connection: " FILLER "\r\n\r\n"), CANNOT_DETACH),
    SCRIPT("HTTP/1.0",
        CLIENT("GET / HTTP/1.0\r\n\r\n"), CANNOT_DETACH),
    SCRIPT("HTTP/1.0 needs keep-alive from both",
        CLIENT("GET / HTTP/1.0\r\nConnection: Keep-Alive\r\n\r\n"),
        UPSTREAM("HTTP/1.0 200 OK\r\nConnection: keep-alive\r\n" LENGTH "\r\nok"), CAN_DETACH,
        CLIENT(GET), UPSTREAM("HTTP/1.0 200 OK\r\n" LENGTH "\r\nok"), CANNOT_DETACH),
    SCRIPT("NTLM lasts",
        CLIENT(POST "Authorization: NTLM " FILLER "\r\n\r\n" GET), UPSTREAM(OK OK), CANNOT_DETACH),
    SCRIPT("Negotiate",
        CLIENT(POST "Proxy-Authorization: Negotiate a\r\n\r\n"), CANNOT_DETACH),
    SCRIPT("other schemes belong to one request",
        CLIENT(POST "Authorization: Bearer " FILLER "\r\n\r\n"), UPSTREAM(OK), CAN_DETACH),
    SCRIPT("a body that ends with the connection",
        CLIENT(GET), UPSTREAM(STATUS "\r\n"), CANNOT_DETACH),
    SCRIPT("an event stream, until it ends",
        CLIENT(GET), UPSTREAM(EVENTS CHUNKED), CANNOT_DETACH, UPSTREAM("0\r\n\r\n"), CAN_DETACH),
    SCRIPT("a response that nobody asked for",
        UPSTREAM("HTTP/1.1 408 Timeout\r\n\r\n"), UPSTREAM_ENDS, CANNOT_DETACH),
    SCRIPT("a WebSocket",
        CLIENT(GET), UPSTREAM("HTTP/1.1 101 Switching\r\nUpgrade: websocket\r\n\r\n"),
        CANNOT_DETACH),
    SCRIPT("after the goodbye",
        CLIENT(GET), DRAIN, UPSTREAM_SENDS(OK), CLIENT_GETS(LAST_OK), CANNOT_DETACH))

TEST_SCRIPTS(event_streams, PROTOCOL_HTTP,
    SCRIPT("one is ended between events, at last call",
        CLIENT(GET), UPSTREAM(EVENTS CHUNKED "6\r\ndata:\n\r\n"), WAITS_FOR("event_stream"),
        UPSTREAM("1\r\n\n\r\n"), DRAIN, BETWEEN_EVENTS, UPSTREAM("2\r\n:\n\r\n"), BETWEEN_EVENTS,
        UPSTREAM("20\r\ndata:\r\n"), LAST_CALL, WAITS_FOR("event_stream"),
        UPSTREAM_SENDS(":\r\n\r\ndata:"), CLIENT_GETS(":\r\n\r\n"), CLOSED),
    SCRIPT("one that ends in time is whole",
        CLIENT(GET), UPSTREAM(EVENTS CHUNKED), DRAIN, UPSTREAM("3\r\na\n\n\r\n0\r\n\r\n"), SAFE),
    SCRIPT("with no chunks",
        CLIENT(GET), UPSTREAM(EVENTS "\r\ndata: 1\n\n"), IS(EXCHANGE_UNFRAMED_EVENTS, "")),
    SCRIPT("one with a length is waited for",
        CLIENT(GET), UPSTREAM(EVENTS "Content-Length: 9\r\n\r\na\n\n"), LAST_CALL,
        WAITS_FOR("response")),
    SCRIPT("so is one that is compressed",
        CLIENT(GET), UPSTREAM(EVENTS "Content-Encoding: gzip\r\n" CHUNKED), LAST_CALL,
        WAITS_FOR("response")),
    SCRIPT("and one with a request behind it",
        CLIENT(GET GET), UPSTREAM(EVENTS CHUNKED), LAST_CALL, WAITS_FOR("event_stream")))
/* clang-format on */

TEST(only_the_changes_of_method_in_a_pipeline_are_bounded)
{
    struct player player;
    player_start(&player, PROTOCOL_HTTP, styles[0]);
    for (int i = 0; i < 1000; i++) {
        player_send(&player, TO_UPSTREAM, BYTES(GET));
        player_pass_time(&player, 1);
    }
    assert_string_equal(player_waits_for(&player), "1000_responses");
    for (int i = 0; i < PIPELINE_RUNS_MAX; i++)
        player_send(&player, TO_UPSTREAM, BYTES(HEAD GET));
    assert_null(player.tracking.tracker);
    assert_true(player_was_faithful(&player));
    player_free(&player);
}

TEST(a_duration_runs_from_the_requests_headers_to_the_end_of_the_response)
{
    struct player player;
    player_start(&player, PROTOCOL_HTTP, styles[0]);
    player_send(&player, TO_UPSTREAM, BYTES(GET));
    player_pass_time(&player, 250); /* The clock wraps around. */
    player_send(&player, TO_CLIENT, BYTES(OK));
    assert_int_equal(player.duration_ms, 250);
    player_free(&player);
}

TEST(generated_conversations)
{
    check_conversations(PROTOCOL_HTTP, make_http1_conversation, 150);
}

TEST_MAIN(cmocka_unit_test(safe_points),
          cmocka_unit_test(what_cannot_be_followed_is_relayed_untouched),
          cmocka_unit_test(goodbyes), cmocka_unit_test(detaching), cmocka_unit_test(event_streams),
          cmocka_unit_test(only_the_changes_of_method_in_a_pipeline_are_bounded),
          cmocka_unit_test(a_duration_runs_from_the_requests_headers_to_the_end_of_the_response),
          cmocka_unit_test(generated_conversations))
