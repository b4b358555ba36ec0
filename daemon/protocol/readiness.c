#include "protocol/readiness.h"

#include "protocol/line.h"

/* Version 3.0. As with pg_isready, the answer tells whether or not this user may log in. */
#define POSTGRESQL_STARTUP "\0\0\0\x2e\0\x03\0\0user\0postgres\0application_name\0lulld\0\0"
_Static_assert(sizeof POSTGRESQL_STARTUP - 1 == 0x2e, "the length in POSTGRESQL_STARTUP");

void readiness_put_question(enum protocol protocol, const char *host, const char *path,
                            struct buffer *out)
{
    if (protocol == PROTOCOL_HTTP)
        buffer_printf(
            out, "GET %s HTTP/1.1\r\nHost: %s\r\nUser-Agent: lulld\r\nConnection: close\r\n\r\n",
            path, host);
    else if (protocol == PROTOCOL_REDIS)
        buffer_printf(out, "PING\r\n");
    else if (protocol == PROTOCOL_POSTGRESQL)
        buffer_append(out, POSTGRESQL_STARTUP, sizeof POSTGRESQL_STARTUP - 1);
}

static enum readiness read_http(struct bytes answer, char *cause, size_t cause_size)
{
    size_t code_at = strlen("HTTP/1.1 ");
    uint64_t status;
    if (answer.size < code_at + 3)
        return READINESS_UNDECIDED;
    if (!text_starts_with(answer, BYTES("HTTP/1.")) ||
        !line_parse_number((struct bytes){answer.data + code_at, 3}, &status))
        snprintf(cause, cause_size, "the answer to health_path is not HTTP/1");
    else if (status / 100 != 2)
        snprintf(cause, cause_size, "health_path answers %u", (unsigned)status);
    else
        return READINESS_READY;
    return READINESS_NOT_READY;
}

/* One that wants a password answers NOAUTH, even while it loads. That has to pass for ready. */
static enum readiness read_redis(struct bytes answer, char *cause, size_t cause_size)
{
    if (!memchr(answer.data, '\n', answer.size) && answer.size < READINESS_ANSWER_BYTES)
        return READINESS_UNDECIDED;
    if (text_starts_with(answer, BYTES("-LOADING")))
        snprintf(cause, cause_size, "Redis is loading its data");
    else if (text_starts_with(answer, BYTES("-MASTERDOWN")))
        snprintf(cause, cause_size, "Redis has lost its master");
    else
        return READINESS_READY;
    return READINESS_NOT_READY;
}

/* Any answer will do but an error with SQLSTATE 57P03, "cannot connect now". */
static enum readiness read_postgresql(struct bytes answer, char *cause, size_t cause_size)
{
    if (answer.size < 5)
        return READINESS_UNDECIDED;
    if (answer.data[0] != 'E')
        return READINESS_READY;
    uint64_t size = 1 + tracker_read_number((const uint8_t *)answer.data + 1, 4);
    if (memmem(answer.data, MIN(answer.size, size), "\0C57P03", sizeof "\0C57P03")) {
        snprintf(cause, cause_size, "PostgreSQL is starting or stopping");
        return READINESS_NOT_READY;
    }
    return answer.size < MIN(size, READINESS_ANSWER_BYTES) ? READINESS_UNDECIDED : READINESS_READY;
}

enum readiness readiness_read_answer(enum protocol protocol, struct bytes answer, char *cause,
                                     size_t cause_size)
{
    if (protocol == PROTOCOL_HTTP)
        return read_http(answer, cause, cause_size);
    return (protocol == PROTOCOL_REDIS ? read_redis : read_postgresql)(answer, cause, cause_size);
}
