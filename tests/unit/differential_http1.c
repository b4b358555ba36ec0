/*
 * Where HTTP/1 messages end, by lulld and by the http-parser library. They must agree for as long
 * as lulld follows and the parser accepts.
 */
#include "http1_conversation.h"

#include <http_parser.h>

enum { REQUESTS_MAX = 8, MUTANTS = 12 };

struct oracle {
    http_parser parser;
    bool is_head[REQUESTS_MAX]; /* Of each request. */
    size_t ended;               /* Messages, without the 1xx responses. */
    bool in_body;               /* The last byte was data. */
};

static size_t compared_boundaries;

static bool is_interim(const http_parser *parser)
{
    return parser->type == HTTP_RESPONSE && parser->status_code / 100 == 1;
}

/* The parser leaves it to its caller to say which responses have no body. */
static int on_headers_complete(http_parser *parser)
{
    struct oracle *oracle = parser->data;
    bool *is_head = &oracle->is_head[oracle->ended % REQUESTS_MAX];
    if (parser->type == HTTP_REQUEST) {
        *is_head = parser->method == HTTP_HEAD;
        return 0;
    }
    return *is_head || is_interim(parser) || parser->status_code == 204 ||
           parser->status_code == 304;
}

static int on_body(http_parser *parser, const char *data, size_t size)
{
    (void)data, (void)size;
    ((struct oracle *)parser->data)->in_body = true;
    return 0;
}

static int on_message_complete(http_parser *parser)
{
    ((struct oracle *)parser->data)->ended += !is_interim(parser);
    return 0;
}

static void oracle_start(struct oracle *oracle, enum http_parser_type type)
{
    http_parser_init(&oracle->parser, type);
    oracle->parser.data = oracle;
    oracle->ended = 0;
}

/* Returns whether it accepts the byte. */
static bool oracle_feed(struct oracle *oracle, const char *byte)
{
    static const http_parser_settings settings = {.on_headers_complete = on_headers_complete,
                                                  .on_body = on_body,
                                                  .on_message_complete = on_message_complete};
    oracle->in_body = false;
    http_parser_execute(&oracle->parser, &settings, byte, 1);
    return oracle->parser.http_errno == HPE_OK && !oracle->parser.upgrade;
}

/* Each request is answered at once, so that its end is a safe point. */
static bool ends_request(struct player *player, const char *byte)
{
    bool was_pending = tracking_exchange(&player->tracking) == EXCHANGE_PENDING;
    player_feed(player, TO_UPSTREAM, (struct bytes){byte, 1});
    if (player_open_requests(player) > 0)
        player_feed(player, TO_CLIENT, BYTES("HTTP/1.1 204 \r\n\r\n"));
    return was_pending && tracking_exchange(&player->tracking) != EXCHANGE_PENDING;
}

static bool ends_response(struct player *player, const char *byte)
{
    size_t answered = player->requests[REQUEST_ANSWERED];
    player_feed(player, TO_CLIENT, (struct bytes){byte, 1});
    return player->requests[REQUEST_ANSWERED] > answered;
}

static void print_escaped(struct bytes bytes)
{
    for (const char *byte = bytes.data; byte < bytes.data + bytes.size; byte++)
        fprintf(stderr, *byte >= ' ' && *byte <= '~' ? "%c" : "\\x%02hhx", *byte);
    fputc('\n', stderr);
}

/* Returns how many messages ended before either of the two stopped. */
static size_t compare(enum direction direction, struct bytes bytes, unsigned seed)
{
    struct oracle oracle = {0};
    struct player player;
    player_start(&player, PROTOCOL_HTTP, styles[0]);
    oracle_start(&oracle, HTTP_REQUEST);
    if (direction == TO_CLIENT) {
        struct bytes requests = buffer_bytes(&made.bytes[TO_UPSTREAM]);
        player_feed(&player, TO_UPSTREAM, requests);
        for (size_t i = 0; i < requests.size; i++)
            assert_true(oracle_feed(&oracle, &requests.data[i]));
        oracle_start(&oracle, HTTP_RESPONSE);
    }

    size_t ended = 0;
    for (const char *byte = bytes.data; byte < bytes.data + bytes.size; byte++) {
        ended +=
            direction == TO_CLIENT ? ends_response(&player, byte) : ends_request(&player, byte);
        if (!oracle_feed(&oracle, byte) || !player.tracking.tracker)
            break;
        /* RFC 9112 forbids a bare CR. This parser takes whatever follows one for the LF. */
        if (*byte == '\r' && !oracle.in_body && byte + 1 < bytes.data + bytes.size &&
            byte[1] != '\n')
            break;
        if (ended != oracle.ended) {
            print_escaped((struct bytes){bytes.data, (size_t)(byte + 1 - bytes.data)});
            fail_msg("seed %u: lulld has ended %zu and the parser %zu", seed, ended, oracle.ended);
        }
    }
    player_free(&player);
    compared_boundaries += ended;
    return ended;
}

/* Replaces a few bytes, or none, with something that means much to a parser. */
static void mutate(struct buffer *text)
{
    struct bytes old = buffer_bytes(text);
    size_t at = random_below(old.size + 1), removed = random_below(one_in(8) ? 20 : 2);
    while (one_in(2) && at < old.size && old.data[at] != '\n')
        at++;
    const char *added =
        ANY_OF("", "", "\r", "\n", "\r\n", " ", "\t", ":", ";", ",", "0", "1", "a", "-", "\"",
               "\nContent-Length: 3\r\n", "\nTransfer-Encoding: chunked\r\n", "chunked");
    struct buffer new = {0};
    buffer_append(&new, old.data, at);
    buffer_append(&new, added, strlen(added));
    at = MIN(at + removed, old.size);
    buffer_append(&new, old.data + at, old.size - at);
    buffer_free(text);
    *text = new;
}

static void compare_conversations(enum direction direction)
{
    unsigned count = seed_count(400);
    compared_boundaries = 0;
    for (unsigned seed = 1; seed <= count; seed++) {
        srandom(seed);
        forget_conversation();
        make_http1_conversation();
        struct bytes valid = buffer_bytes(&made.bytes[direction]);
        assert_int_equal(compare(direction, valid, seed), made.requests);
        for (int i = 0; i < MUTANTS; i++) {
            struct buffer mutant = {0};
            buffer_append(&mutant, valid.data, valid.size);
            do {
                mutate(&mutant);
            } while (one_in(2));
            compare(direction, buffer_bytes(&mutant), seed);
            buffer_free(&mutant);
        }
    }
    forget_conversation();
    assert_true(compared_boundaries > (size_t)count * MUTANTS); /* Not all were turned away. */
}

TEST(requests_end_where_the_parser_says)
{
    compare_conversations(TO_UPSTREAM);
}

TEST(responses_end_where_the_parser_says)
{
    compare_conversations(TO_CLIENT);
}

TEST_MAIN(cmocka_unit_test(requests_end_where_the_parser_says),
          cmocka_unit_test(responses_end_where_the_parser_says))
