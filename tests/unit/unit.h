/* What every unit test needs. cmocka's assertions work on the main thread only. */
#pragma once

#include <errno.h>
#include <setjmp.h>
#include <stdarg.h>
#include <stddef.h>
#include <stdint.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <unistd.h>

#include <cmocka.h>
#undef skip /* It would hide the function of that name in struct tracker. */

#include "base/list.h"
#include "base/record.h"

#define TEST(name) static void name(__attribute__((unused)) void **state)

/* A string literal, NULs and all. */
#define BYTES(literal) ((struct bytes){literal, sizeof(literal) - 1})

/* The alarm turns a deadlock into a failure. */
#define TEST_MAIN(...)                                                                             \
    int main(void)                                                                                 \
    {                                                                                              \
        const struct CMUnitTest tests[] = {__VA_ARGS__};                                           \
        alarm(120);                                                                                \
        return cmocka_run_group_tests_name(__FILE__, tests, NULL, NULL) != 0;                      \
    }

static inline struct bytes bytes_of(const char *text)
{
    return (struct bytes){text, strlen(text)};
}

static inline void assert_bytes_equal(struct bytes found, struct bytes expected)
{
    assert_int_equal(found.size, expected.size);
    assert_memory_equal(found.data, expected.data, expected.size);
}

/* A number from 0 to `bound` - 1. Tests seed it with srandom(), so every run is the same. */
static inline size_t random_below(size_t bound)
{
    return (size_t)random() % bound;
}
