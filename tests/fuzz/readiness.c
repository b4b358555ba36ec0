/*
 * The answer to a health check is decided within its limit, and a cause is plain text. An input is
 * a choice of protocol, and then the answer.
 */
#include "protocol/readiness.h"

#include <ctype.h>

#include "fuzz.h"

/* The copy has just that size, so that reading past it is noticed. */
static enum readiness read_start(enum protocol protocol, struct bytes answer, size_t size)
{
    char cause[64] = "", *copy = malloc(MAX(size, 1));
    assert(copy);
    memcpy(copy, answer.data, size);
    enum readiness readiness =
        readiness_read_answer(protocol, (struct bytes){copy, size}, cause, sizeof cause);
    free(copy);
    assert((readiness == READINESS_NOT_READY) == (cause[0] != '\0'));
    for (const char *at = cause; *at; at++)
        assert(isprint((unsigned char)*at));
    return readiness;
}

static void check(struct bytes input)
{
    enum protocol protocol = PROTOCOL_HTTP + take_byte(&input) % 3;
    enum readiness first = READINESS_UNDECIDED;
    for (size_t size = 0; size <= MIN(input.size, READINESS_ANSWER_BYTES); size++) {
        enum readiness readiness = read_start(protocol, input, size);
        assert(first == READINESS_UNDECIDED || readiness == first); /* No split changes it. */
        first = readiness;
    }
    assert(first != READINESS_UNDECIDED || input.size < READINESS_ANSWER_BYTES);
}
