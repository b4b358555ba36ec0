/* The tracker for PostgreSQL. */
#include "conversation.h"

#define STARTUP "\0\0\0\x10\0\3\0\0user\0u\0\0"
#define SSL_REQUEST "\0\0\0\x08\x04\xd2\x16\x2f"
#define GSS_REQUEST "\0\0\0\x08\x04\xd2\x16\x30"
#define CANCEL_REQUEST "\0\0\0\x10\x04\xd2\x16\x2epid.key."
/* The tracker reads no message's body, but for the status in ReadyForQuery. */
#define EMPTY(type) type "\0\0\0\4"
#define FULL(type) type "\0\0\0\6x\0"
#define READY(status) "Z\0\0\0\5" status
#define QUERY FULL("Q")
#define SYNC EMPTY("S")
#define EXTENDED FULL("P") FULL("B") FULL("E")
#define BOUND EMPTY("1") EMPTY("2")
#define DONE FULL("C")
#define ERROR FULL("E")
#define CONNECTED CLIENT(STARTUP), UPSTREAM(FULL("R") FULL("S") FULL("K") READY("I"))
#define TOLD CLIENT_GETS(FATAL_57P01), UPSTREAM_GETS(TERMINATE), CLOSED

/* clang-format off */
TEST_SCRIPTS(starting, PROTOCOL_POSTGRESQL,
    SCRIPT("encryption is refused, and a password asked for",
        UNUSED, CLIENT(GSS_REQUEST), WAITS_FOR("startup"), UPSTREAM("N"), CLIENT(SSL_REQUEST),
        UPSTREAM("N"), CLIENT(STARTUP), UPSTREAM(FULL("R")), WAITS_FOR("startup"), LAST_CALL,
        CLIENT(FULL("p")), UPSTREAM(FULL("R") READY("I")), UNUSED, CLIENT(QUERY),
        UPSTREAM(DONE READY("I")), TOLD),
    SCRIPT("a query right behind the startup message",
        CLIENT(STARTUP QUERY), UPSTREAM(FULL("R") READY("I")), WAITS_FOR("query")),
    SCRIPT("TLS is accepted",
        CLIENT(SSL_REQUEST), UPSTREAM("S"), GIVEN_UP, LAST_CALL, CLIENT("\x16\x03\x01")),
    SCRIPT("GSS is accepted", CLIENT(GSS_REQUEST), UPSTREAM("G"), GIVEN_UP),
    SCRIPT("TLS from the start", CLIENT("\x16"), GIVEN_UP),
    SCRIPT("version 2", CLIENT("\0\0\1\x28\0\2\0\0"), GIVEN_UP),
    SCRIPT("a cancel request", LAST_CALL, CLIENT(CANCEL_REQUEST), WAITS_FOR("cancel")),
    SCRIPT("a length that is too short", CONNECTED, CLIENT("Q\0\0\0\3"), GIVEN_UP),
    SCRIPT("replication", CONNECTED, CLIENT(QUERY), UPSTREAM(FULL("W")), GIVEN_UP))

TEST_SCRIPTS(safe_points, PROTOCOL_POSTGRESQL,
    SCRIPT("queries",
        CONNECTED, UNUSED, CLIENT(QUERY FULL("F")), WAITS_FOR("2_queries"),
        UPSTREAM(FULL("T") FULL("D") DONE READY("I") FULL("V")), WAITS_FOR("query"),
        UPSTREAM(READY("I")), SAFE, UPSTREAM("A\0"), WAITS_FOR("message"), UPSTREAM("\0\0\4"), SAFE,
        REQUESTS(2, 2, 0)),
    SCRIPT("a transaction, also one that has failed",
        CONNECTED, CLIENT(QUERY), UPSTREAM(DONE READY("T")), WAITS_FOR("transaction"),
        CLIENT(QUERY), UPSTREAM(ERROR READY("E")), WAITS_FOR("transaction"), CLIENT(QUERY),
        UPSTREAM(DONE READY("I")), SAFE),
    SCRIPT("Execute and Flush give no ReadyForQuery",
        CONNECTED, CLIENT(EXTENDED EMPTY("H")), UPSTREAM(BOUND DONE), WAITS_FOR("sync"),
        CLIENT(SYNC), WAITS_FOR("query"), UPSTREAM(READY("I")), SAFE),
    SCRIPT("extended messages behind a Sync",
        CONNECTED, CLIENT(EXTENDED SYNC EXTENDED), UPSTREAM(BOUND DONE READY("I")),
        WAITS_FOR("sync")),
    SCRIPT("a Query after an error in the extended protocol is discarded",
        CONNECTED, CLIENT(EXTENDED), UPSTREAM(ERROR), CLIENT(QUERY), WAITS_FOR("sync"),
        CLIENT(SYNC), UPSTREAM(READY("I")), SAFE),
    SCRIPT("also one that was sent before the error came",
        CONNECTED, CLIENT(EXTENDED QUERY QUERY SYNC QUERY), UPSTREAM(BOUND ERROR READY("I")),
        WAITS_FOR("query"), UPSTREAM(DONE READY("I")), SAFE, REQUESTS(4, 2, 2)),
    SCRIPT("but not one that fails by itself",
        CONNECTED, CLIENT(EXTENDED QUERY QUERY), UPSTREAM(BOUND DONE ERROR READY("I")),
        WAITS_FOR("query"), UPSTREAM(DONE READY("I")), SAFE),
    SCRIPT("COPY IN",
        CONNECTED, CLIENT(QUERY), UPSTREAM(FULL("G")), LAST_CALL, CLIENT(FULL("d") SYNC),
        WAITS_FOR("copy"), CLIENT(EMPTY("c")), UPSTREAM(DONE READY("I")), TOLD),
    SCRIPT("an extended COPY IN gives one ReadyForQuery for two Syncs",
        CONNECTED, CLIENT(EXTENDED SYNC), UPSTREAM(BOUND FULL("G")), WAITS_FOR("copy"),
        CLIENT(FULL("d") EMPTY("c")), WAITS_FOR("sync"), CLIENT(SYNC), UPSTREAM(DONE READY("I")),
        SAFE),
    SCRIPT("also if the data is sent unasked",
        CONNECTED, CLIENT(EXTENDED SYNC FULL("d") EMPTY("c") SYNC), UPSTREAM(BOUND FULL("G") DONE),
        WAITS_FOR("query"), UPSTREAM(READY("I")), SAFE),
    SCRIPT("and if it fails",
        CONNECTED, CLIENT(EXTENDED SYNC), UPSTREAM(BOUND FULL("G")), CLIENT(FULL("d")),
        UPSTREAM(ERROR), WAITS_FOR("sync"), CLIENT(EMPTY("c") SYNC), UPSTREAM(READY("I")), SAFE),
    SCRIPT("COPY OUT",
        CONNECTED, CLIENT(QUERY), UPSTREAM(FULL("H") FULL("d") EMPTY("c") DONE), WAITS_FOR("query"),
        UPSTREAM(READY("I")), SAFE))

TEST_SCRIPTS(goodbyes, PROTOCOL_POSTGRESQL,
    SCRIPT("an idle session",
        CONNECTED, CLIENT(QUERY), DRAIN, UPSTREAM(DONE READY("I")), SAFE, LAST_CALL, TOLD),
    SCRIPT("one that was never used", CONNECTED, CLOSE_UNUSED, TOLD),
    SCRIPT("none before the startup message", CLOSE_UNUSED, CLOSED),
    SCRIPT("none for a client that is leaving",
        CONNECTED, CLIENT(QUERY TERMINATE), UPSTREAM(DONE READY("I")), LAST_CALL, CLOSED),
    SCRIPT("a transaction goes on past last call",
        CONNECTED, CLIENT(QUERY), UPSTREAM(DONE READY("T")), LAST_CALL, CLIENT(EXTENDED SYNC),
        UPSTREAM(BOUND DONE READY("T")), CLIENT(QUERY), UPSTREAM(DONE READY("I")), TOLD),
    SCRIPT("a pipelined query waits to learn whether it is in a transaction",
        CONNECTED, CLIENT(QUERY), LAST_CALL, CLIENT_SENDS(QUERY QUERY), WAITS_FOR("query"),
        UPSTREAM(DONE READY("T")), UPSTREAM_GETS(QUERY), WAITS_FOR("transaction"),
        UPSTREAM(DONE READY("I")), TOLD, REQUESTS(2, 2, 0)))
/* clang-format on */

/* ---- Generated conversations ---- */

static bool in_transaction;

static void put_message(char type)
{
    size_t size = strchr("SHc123nI", type) ? 0 : any_size();
    put("%c", type);
    put_number(4 + size, 4);
    put_payload(size);
}

static void make_answers(const char *types)
{
    for (; *types; types++) {
        begin_answer(TO_CLIENT, 0);
        put_message(*types);
    }
}

static void make_ready(void)
{
    bool was_in_transaction = in_transaction;
    in_transaction = made.count < 40 && one_in(3);
    begin_answer(TO_CLIENT, in_transaction - was_in_transaction - 1);
    put("Z");
    put_number(5, 4);
    put("%s", in_transaction ? ANY_OF("T", "E") : "I");
    made.requests++;
}

static void make_copy_data(void)
{
    make_answers("G");
    for (bool more = true; more;) {
        more = one_in(2);
        begin_answer(TO_UPSTREAM, 0);
        put_message(more ? 'd' : 'c');
    }
}

static void make_query(void)
{
    begin_request(1);
    put_message('Q');
    if (one_in(5))
        make_copy_data();
    make_answers(ANY_OF("C", "TDDC", "I", "NE", "HddcC", "CSA"));
    make_ready();
}

static void make_extended_query(void)
{
    bool fails = one_in(4), copies = !fails && one_in(4);
    for (const char *type = "PBDE"; *type; type++) {
        begin_request(*type == 'P');
        put_message(*type);
    }
    make_answers(fails ? ANY_OF("E", "12TDE") : copies ? "12n" : ANY_OF("12TDC", "12nI", "12TDs"));
    if (copies) {
        begin_request(0);
        put_message('S');
        made.requests++;
        make_copy_data();
        make_answers("C");
    }
    begin_request(0);
    put_message('S');
    make_ready();
}

static void make_conversation(void)
{
    if (one_in(2)) {
        begin_request(1);
        put_bytes(BYTES(SSL_REQUEST));
        begin_answer(TO_CLIENT, -1);
        put("N");
    }
    begin_answer(TO_UPSTREAM, 1);
    put_bytes(BYTES(STARTUP));
    make_answers("R");
    begin_answer(TO_UPSTREAM, 0);
    put_message('p');
    make_answers("RSK");
    begin_answer(TO_CLIENT, -1);
    put_bytes(BYTES(READY("I")));
    do {
        if (one_in(2))
            make_query();
        else
            make_extended_query();
    } while (in_transaction || (made.count < 60 && !one_in(4)));
}

TEST(generated_conversations)
{
    check_conversations(PROTOCOL_POSTGRESQL, make_conversation, 150);
}

TEST_MAIN(cmocka_unit_test(starting), cmocka_unit_test(safe_points), cmocka_unit_test(goodbyes),
          cmocka_unit_test(generated_conversations))
