/* Endpoints to and from text. */
#pragma once

#include "unit.h"

#include "base/address.h"

static inline struct target target_of(const char *text)
{
    struct target target = {0};
    const char *problem = target_parse(text, &target);
    if (problem)
        fail_msg("%s: %s", text, problem);
    return target;
}

static inline union endpoint endpoint_of(const char *text)
{
    return target_of(text).endpoint;
}

static inline void assert_endpoint(union endpoint endpoint, const char *expected)
{
    char text[ENDPOINT_TEXT_SIZE];
    assert_string_equal(endpoint_format(&endpoint, text), expected);
}
