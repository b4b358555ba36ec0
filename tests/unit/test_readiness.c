/* The questions of a health check, and what their answers mean. */
#include "unit.h"

#include "protocol/readiness.h"

static char cause[64];

/* It is undecided until `needed` bytes have come, and then stays as `expected`. */
static void assert_answer(enum protocol protocol, struct bytes answer, size_t needed,
                          enum readiness expected)
{
    assert_in_range(needed, 1, answer.size);
    for (size_t size = 0; size <= answer.size; size++)
        assert_int_equal(
            readiness_read_answer(protocol, (struct bytes){answer.data, size}, cause, sizeof cause),
            size < needed ? READINESS_UNDECIDED : expected);
}

static void assert_question(enum protocol protocol, struct bytes expected)
{
    struct buffer out = {0};
    readiness_put_question(protocol, "app:80", "/up?a=%20", &out);
    assert_bytes_equal(buffer_bytes(&out), expected);
    buffer_free(&out);
}

TEST(each_protocol_has_its_question)
{
    assert_question(PROTOCOL_HTTP, BYTES("GET /up?a=%20 HTTP/1.1\r\nHost: app:80\r\n"
                                         "User-Agent: lulld\r\nConnection: close\r\n\r\n"));
    assert_question(PROTOCOL_REDIS, BYTES("PING\r\n"));
    assert_question(PROTOCOL_POSTGRESQL,
                    BYTES("\0\0\0\x2e\0\x03\0\0user\0postgres\0application_name\0lulld\0\0"));
}

TEST(http_must_answer_2xx)
{
    assert_answer(PROTOCOL_HTTP, BYTES("HTTP/1.1 200 OK\r\n"), 12, READINESS_READY);
    assert_answer(PROTOCOL_HTTP, BYTES("HTTP/1.0 299\r\n"), 12, READINESS_READY);
    assert_answer(PROTOCOL_HTTP, BYTES("HTTP/1.1 302 Found\r\n"), 12, READINESS_NOT_READY);
    assert_answer(PROTOCOL_HTTP, BYTES("HTTP/1.1 503 Busy\r\n"), 12, READINESS_NOT_READY);
    assert_string_equal(cause, "health_path answers 503");
    assert_answer(PROTOCOL_HTTP, BYTES("HTTP/1.1 2x0 OK\r\n"), 12, READINESS_NOT_READY);
    assert_answer(PROTOCOL_HTTP, BYTES("SSH-2.0- 200\r\n"), 12, READINESS_NOT_READY);
    assert_string_equal(cause, "the answer to health_path is not HTTP/1");
}

TEST(redis_is_ready_unless_it_is_loading_or_has_lost_its_master)
{
    assert_answer(PROTOCOL_REDIS, BYTES("+PONG\r\n"), 7, READINESS_READY);
    assert_answer(PROTOCOL_REDIS, BYTES("-NOAUTH a\r\n"), 11, READINESS_READY);
    assert_answer(PROTOCOL_REDIS, BYTES("-MASTERDOWN a\r\n"), 15, READINESS_NOT_READY);
    assert_answer(PROTOCOL_REDIS, BYTES("-LOADING a\r\n"), 12, READINESS_NOT_READY);
    assert_string_equal(cause, "Redis is loading its data");
}

TEST(postgresql_is_ready_unless_it_cannot_connect_now)
{
    assert_answer(PROTOCOL_POSTGRESQL, BYTES("R\0\0\0\x08\0\0\0\0"), 5, READINESS_READY);
    assert_answer(PROTOCOL_POSTGRESQL, BYTES("E\0\0\0\x13SFATAL\0C28000\0\0"), 20, READINESS_READY);
    assert_answer(PROTOCOL_POSTGRESQL, BYTES("E\0\0\0\x14SFATAL\0MC57P03\0\0"), 21,
                  READINESS_READY);
    assert_answer(PROTOCOL_POSTGRESQL, BYTES("E\0\0\0\x13SFATAL\0C57P03\0\0"), 19,
                  READINESS_NOT_READY);
    assert_string_equal(cause, "PostgreSQL is starting or stopping");
}

TEST(what_follows_postgresqls_first_message_does_not_count)
{
    assert_answer(PROTOCOL_POSTGRESQL, BYTES("E\0\0\0\x05\0C57P03\0"), 6, READINESS_READY);
}

TEST(a_long_answer_is_judged_by_its_start)
{
    char redis[READINESS_ANSWER_BYTES] = "-LOADING", postgresql[READINESS_ANSWER_BYTES] = "E\x7f";
    assert_answer(PROTOCOL_REDIS, (struct bytes){redis, sizeof redis}, sizeof redis,
                  READINESS_NOT_READY);
    assert_answer(PROTOCOL_POSTGRESQL, (struct bytes){postgresql, sizeof postgresql},
                  sizeof postgresql, READINESS_READY);
}

TEST_MAIN(cmocka_unit_test(each_protocol_has_its_question), cmocka_unit_test(http_must_answer_2xx),
          cmocka_unit_test(redis_is_ready_unless_it_is_loading_or_has_lost_its_master),
          cmocka_unit_test(postgresql_is_ready_unless_it_cannot_connect_now),
          cmocka_unit_test(what_follows_postgresqls_first_message_does_not_count),
          cmocka_unit_test(a_long_answer_is_judged_by_its_start))
