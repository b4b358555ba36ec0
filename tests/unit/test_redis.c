/* The tracker for Redis. */
#include "conversation.h"

#define GET "*2\r\n$3\r\nGET\r\n$1\r\nk\r\n"
#define OK "+OK\r\n"
#define ERROR "-ERR no\r\n"
#define VALUE "$1\r\nv\r\n"
/* `type` is "*" in RESP 2 and ">" in RESP 3. */
#define SUBSCRIBED(type, count) type "3\r\n$9\r\nsubscribe\r\n$1\r\nc\r\n:" count "\r\n"
#define UNSUBSCRIBED(count) "*3\r\n$11\r\nunsubscribe\r\n$-1\r\n:" count "\r\n"
#define MESSAGE(type) type "3\r\n$7\r\nmessage\r\n$1\r\nc\r\n$2\r\nhi\r\n"

/* clang-format off */
TEST_SCRIPTS(safe_points, PROTOCOL_REDIS,
    SCRIPT("a pipeline",
        UNUSED, CLIENT("*2\r\n$3\r\nGET\r\n"), WAITS_FOR("command"), CLIENT("$1\r\nk\r\n" GET GET),
        WAITS_FOR("3_replies"), UPSTREAM("$-1\r\n" ERROR "$5\r\n+OK\r\n\r"), WAITS_FOR("reply"),
        UPSTREAM("\n"), SAFE, REQUESTS(3, 3, 0)),
    SCRIPT("inline commands",
        CLIENT("PING\r\n  set k \"a b\"\n"), WAITS_FOR("2_replies"), UPSTREAM(OK OK), SAFE),
    SCRIPT("an empty line and an empty array get no reply",
        CLIENT("\r\n \n*0\r\n*-1\r\n"), UNUSED),
    SCRIPT("nested replies",
        CLIENT(GET), UPSTREAM("*3\r\n*0\r\n%1\r\n+k\r\n~2\r\n_\r\n#t\r\n"), WAITS_FOR("reply"),
        UPSTREAM("=5\r\ntxt:a\r\n"), SAFE),
    SCRIPT("pushes and attributes are not replies",
        CLIENT(GET), UPSTREAM(">2\r\n$10\r\ninvalidate\r\n_\r\n|1\r\n+a\r\n:1\r\n"),
        WAITS_FOR("reply"), UPSTREAM("*1\r\n|1\r\n+a\r\n:1\r\n"), WAITS_FOR("reply"),
        UPSTREAM(",1.5\r\n"), SAFE),
    SCRIPT("a blocked command is owed",
        CLIENT("BLPOP k 0\r\n"), LAST_CALL, AFTER_MS(60000), WAITS_FOR("reply"),
        UPSTREAM("*-1\r\n"), CLOSED),
    SCRIPT("too many clients", UPSTREAM(ERROR), UNUSED),
    SCRIPT("TLS", CLIENT("\x16\x03\x01"), GIVEN_UP, LAST_CALL, CLIENT(GET GET)),
    SCRIPT("a reply to nothing", UPSTREAM(OK), GIVEN_UP),
    SCRIPT("a streamed reply", CLIENT(GET), UPSTREAM("$?\r\n"), GIVEN_UP),
    SCRIPT("replication", CLIENT("PSYNC ? -1\r\n"), GIVEN_UP))

TEST_SCRIPTS(transactions, PROTOCOL_REDIS,
    SCRIPT("MULTI",
        CLIENT("*1\r\n$5\r\nmUlTi\r\n"), UPSTREAM(OK), WAITS_FOR("transaction"),
        CLIENT("SELECT 1\r\nEXEC\r\n"), UPSTREAM("+QUEUED\r\n"), WAITS_FOR("reply"),
        UPSTREAM("*1\r\n" OK), SAFE),
    SCRIPT("WATCH lasts until UNWATCH, or the end of a MULTI",
        CLIENT("WATCH k\r\nEXEC\r\n"), UPSTREAM(OK ERROR), WAITS_FOR("transaction"),
        CLIENT("UNWATCH\r\n"), UPSTREAM(OK), SAFE,
        CLIENT("WATCH k\r\nMULTI\r\nUNWATCH\r\n"), UPSTREAM(OK OK OK), WAITS_FOR("transaction"),
        CLIENT("DISCARD\r\n"), UPSTREAM(OK), SAFE),
    SCRIPT("RESET", CLIENT("WATCH k\r\nMULTI\r\nRESET\r\n"), UPSTREAM(OK OK "+RESET\r\n"), SAFE),
    SCRIPT("a command with an argument too many ends nothing",
        CLIENT("WATCH k\r\nUNWATCH k\r\n"), UPSTREAM(OK ERROR), WAITS_FOR("transaction"),
        CLIENT("MULTI\r\nDISCARD k\r\nRESET k\r\n"), UPSTREAM(OK ERROR ERROR),
        WAITS_FOR("transaction")),
    SCRIPT("a key is no command", CLIENT("*2\r\n$3\r\nGET\r\n$5\r\nMULTI\r\n"), UPSTREAM(VALUE), SAFE))

TEST_SCRIPTS(subscriptions_and_reply_modes, PROTOCOL_REDIS,
    SCRIPT("one confirmation for each channel",
        CLIENT("SUBSCRIBE a b\r\n"), UPSTREAM(SUBSCRIBED("*", "1") MESSAGE("*")),
        WAITS_FOR("reply"), UPSTREAM(SUBSCRIBED("*", "2")), SAFE, CLIENT("PING\r\n"),
        UPSTREAM(MESSAGE("*")), WAITS_FOR("reply"), UPSTREAM("*2\r\n$4\r\npong\r\n$0\r\n\r\n"),
        SAFE, CLIENT("UNSUBSCRIBE\r\n"), UPSTREAM(UNSUBSCRIBED("1")), WAITS_FOR("reply"),
        UPSTREAM(UNSUBSCRIBED("0")), SAFE),
    SCRIPT("patterns outlast an UNSUBSCRIBE",
        CLIENT("PSUBSCRIBE p\r\nSUBSCRIBE a\r\nUNSUBSCRIBE\r\n"),
        UPSTREAM("*3\r\n$10\r\npsubscribe\r\n$1\r\np\r\n:1\r\n" SUBSCRIBED("*", "2")),
        WAITS_FOR("reply"), UPSTREAM(UNSUBSCRIBED("1")), SAFE),
    SCRIPT("an UNSUBSCRIBE from nothing", CLIENT("UNSUBSCRIBE\r\n"), UPSTREAM(UNSUBSCRIBED("0")), SAFE),
    SCRIPT("one error for all the channels", CLIENT("SUBSCRIBE a b\r\n"), UPSTREAM(ERROR), SAFE),
    SCRIPT("a list that looks like a message",
        CLIENT(GET GET), UPSTREAM(MESSAGE("*") SUBSCRIBED("*", "1")), SAFE),
    SCRIPT("the same, for a subscriber in RESP 3",
        CLIENT("SUBSCRIBE a\r\n" GET), UPSTREAM(SUBSCRIBED(">", "1") MESSAGE(">")),
        WAITS_FOR("reply"), UPSTREAM(MESSAGE("*")), SAFE),
    SCRIPT("MONITOR",
        CLIENT("MONITOR\r\nPING\r\n"), UPSTREAM(OK "+1700000000.1 [0 lua] \"get\"\r\n"),
        WAITS_FOR("reply"), UPSTREAM("+PONG\r\n"), SAFE),
    SCRIPT("CLIENT REPLY SKIP suppresses two replies",
        CLIENT("CLIENT REPLY SKIP\r\n" GET), SAFE, CLIENT(GET), WAITS_FOR("reply")),
    SCRIPT("an empty line uses up a SKIP", CLIENT("CLIENT REPLY SKIP\r\n\r\n" GET), WAITS_FOR("reply")),
    SCRIPT("CLIENT REPLY OFF",
        CLIENT("*3\r\n$6\r\nclient\r\n$5\r\nreply\r\n$3\r\noff\r\n" GET GET), SAFE,
        CLIENT("CLIENT REPLY ON\r\n"), WAITS_FOR("reply"), UPSTREAM(OK), SAFE),
    SCRIPT("a CLIENT REPLY that is refused",
        CLIENT("CLIENT REPLY OFF\r\nBLPOP k 0\r\n"), UPSTREAM("-NOPERM\r\n"), GIVEN_UP),
    SCRIPT("SUBSCRIBE inside MULTI", CLIENT("MULTI\r\nSUBSCRIBE a\r\n"), GIVEN_UP))

TEST_SCRIPTS(drains, PROTOCOL_REDIS,
    SCRIPT("the goodbye is a FIN alone",
        CLIENT(GET), DRAIN, UPSTREAM(VALUE), SAFE, CLIENT(GET), UPSTREAM(VALUE), LAST_CALL, CLOSED),
    SCRIPT("a pipeline is ended between commands",
        CLIENT(GET "PI"), LAST_CALL, CLIENT_SENDS("NG\r\n" GET), UPSTREAM_GETS("NG\r\n"),
        UPSTREAM(VALUE OK), CLOSED, REQUESTS(2, 2, 0)),
    SCRIPT("a transaction goes on past last call",
        CLIENT("WATCH k\r\n"), UPSTREAM(OK), LAST_CALL, CLIENT("MULTI\r\n" GET),
        CLIENT_SENDS("EXEC\r\nMULTI\r\n"), UPSTREAM_GETS("EXEC\r\n"),
        UPSTREAM(OK "+QUEUED\r\n*1\r\n" VALUE), CLOSED),
    SCRIPT("setting up is not the first exchange",
        LAST_CALL, CLIENT("AUTH p\r\nCLIENT SETNAME n\r\nSELECT 1\r\n"), UPSTREAM(OK OK OK), UNUSED,
        CLIENT(GET), UPSTREAM(VALUE), CLOSED),
    SCRIPT("nor is turning replies off",
        LAST_CALL, CLIENT("CLIENT REPLY SKIP\r\n"), UNUSED, CLIENT(GET), CLOSED),
    SCRIPT("a subscription is ended between messages",
        CLIENT("SUBSCRIBE c\r\n"), UPSTREAM(SUBSCRIBED("*", "1") "*3\r\n$7\r\nmessage\r\n"),
        LAST_CALL, WAITS_FOR("message"), UPSTREAM_SENDS(VALUE VALUE MESSAGE("*")),
        CLIENT_GETS(VALUE VALUE), CLOSED))
/* clang-format on */

TEST(a_large_first_element_may_pass_unseen)
{
    struct player player;
    player_start(&player, PROTOCOL_REDIS, styles[0]);
    player_send(&player, TO_UPSTREAM, BYTES("MGET k\r\n"));
    player_send(&player, TO_CLIENT, BYTES("*1\r\n$100030\r\n012345678901234567890123456789"));
    assert_int_equal(tracking_skippable_bytes(&player.tracking, TO_CLIENT), 100002);
    player_free(&player);
}

/* ---- Generated conversations ---- */

static void put_string(void)
{
    size_t size = any_size();
    put("$%zu\r\n", size);
    put_payload(size);
    put("\r\n");
}

static void make_command(const char *name, size_t arguments, int work)
{
    made.requests++;
    begin_request(work);
    if (one_in(3)) {
        put("%s%.*s%s", name, 2 * (int)arguments, " a b c", ANY_OF("\r\n", "\n"));
        return;
    }
    put("*%zu\r\n$%zu\r\n%s\r\n", 1 + arguments, strlen(name), name);
    while (arguments-- > 0)
        put_string();
}

static void put_value(unsigned depth)
{
    if (depth > 0 && one_in(10))
        put("|1\r\n+ttl\r\n:1\r\n");
    if (depth < 3 && one_in(3)) {
        size_t count = random_below(4);
        const char *type = ANY_OF("*", "~", "%");
        put("%s%zu\r\n", type, count);
        for (count *= type[0] == '%' ? 2 : 1; count > 0; count--)
            put_value(depth + 1);
    } else if (one_in(2)) {
        put_string();
    } else {
        put("%s\r\n", ANY_OF("+OK", "-ERR no", ":-1", "$-1", "*-1", "_", ",1.5", "#f", "(1",
                             "!2\r\nno", "=5\r\ntxt:a"));
    }
}

static void make_exchange(const char *name, size_t arguments, int lasting_work)
{
    make_command(name, arguments, 1 + lasting_work);
    if (one_in(8)) {
        begin_message(TO_CLIENT, 0, AT_ONCE);
        put(">2\r\n$10\r\ninvalidate\r\n*1\r\n" VALUE);
    }
    begin_answer(TO_CLIENT, -1);
    if (one_in(10))
        put("|1\r\n+ttl\r\n:1\r\n");
    put_value(0);
}

static void make_transaction(void)
{
    bool watches = one_in(2);
    if (watches)
        make_exchange("WATCH", 1, 1);
    make_exchange("multi", 0, !watches);
    while (one_in(2))
        make_exchange("SET", 2, 0);
    make_exchange(ANY_OF("EXEC", "DISCARD"), 0, -1);
}

static void make_subscription(void)
{
    size_t count = 1 + random_below(3);
    const char *type = ANY_OF("*", ">");
    make_command("SUBSCRIBE", count, (int)count);
    for (size_t i = 1; i <= count; i++) {
        begin_answer(TO_CLIENT, -1);
        put(SUBSCRIBED("%s", "%zu"), type, i);
        while (one_in(2)) {
            begin_message(TO_CLIENT, 0, AT_ONCE);
            put(MESSAGE("%s"), type);
        }
    }
    make_command("UNSUBSCRIBE", one_in(2) ? count : 0, (int)count);
    while (count-- > 0) {
        begin_answer(TO_CLIENT, -1);
        put("%s3\r\n$11\r\nunsubscribe\r\n$1\r\nc\r\n:%zu\r\n", type, count);
    }
}

static void make_unanswered_commands(void)
{
    begin_request(0);
    if (one_in(2)) {
        put("%s", ANY_OF("\r\n", "*0\r\n"));
        return;
    }
    put("CLIENT REPLY SKIP\r\n");
    begin_request(0);
    put(GET);
}

static void make_conversation(void)
{
    for (size_t left = 1 + random_below(8); left > 0; left--) {
        if (one_in(6))
            make_transaction();
        else if (one_in(6))
            make_subscription();
        else if (one_in(6))
            make_unanswered_commands();
        else
            make_exchange(ANY_OF("GET", "HELLO", "MULTIPLY", "EVAL"), random_below(4), 0);
    }
}

TEST(generated_conversations)
{
    check_conversations(PROTOCOL_REDIS, make_conversation, 200);
}

TEST_MAIN(cmocka_unit_test(safe_points), cmocka_unit_test(transactions),
          cmocka_unit_test(subscriptions_and_reply_modes), cmocka_unit_test(drains),
          cmocka_unit_test(a_large_first_element_may_pass_unseen),
          cmocka_unit_test(generated_conversations))
