/* A secret buffer gives back no memory that still has its bytes. */
#include <malloc.h>

#include "unit.h"

static const char secret[] = "a secret that is long enough to be found";
static size_t freed_secrets;

void __real_free(void *memory);

void __wrap_free(void *memory)
{
    if (memory && memmem(memory, malloc_usable_size(memory), secret, sizeof secret))
        freed_secrets++;
    __real_free(memory);
}

static size_t secrets_freed_by(struct buffer buffer)
{
    freed_secrets = 0;
    for (int round = 0; round < 2; round++) {
        for (int i = 0; i < 5000; i++)
            assert_int_equal(buffer_append(&buffer, secret, sizeof secret), 0);
        while (buffer_size(&buffer) > 0)
            buffer_consume(&buffer, sizeof secret);
    }
    return freed_secrets;
}

TEST(it_is_wiped_as_it_grows_shrinks_empties_and_is_used_again)
{
    assert_int_equal(secrets_freed_by((struct buffer){.secret = true}), 0);
    assert_true(secrets_freed_by((struct buffer){.secret = false}) > 0);
}

TEST_MAIN(cmocka_unit_test(it_is_wiped_as_it_grows_shrinks_empties_and_is_used_again))
