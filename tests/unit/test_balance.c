/* Choosing an upstream. */
#include "unit.h"

#include "proxy/balance.h"

enum { COUNT = 4, CLIENTS = 4000 };

static const enum balance balances[] = {BALANCE_ROUND_ROBIN, BALANCE_LEAST_CONNECTIONS,
                                        BALANCE_SOURCE_HASH};
static struct candidate pool[COUNT];

static int set_up(void **state)
{
    (void)state;
    const char *addresses[COUNT] = {"127.0.0.1:81", "127.0.0.1:82", "127.0.0.1:83", "127.0.0.1:84"};
    for (size_t i = 0; i < COUNT; i++)
        pool[i] = (struct candidate){.address = addresses[i]};
    return 0;
}

#define SCENARIO(name) cmocka_unit_test_setup(name, set_up)

/* Clients that differ in the last two bytes of their address. */
static union endpoint client_at(int family, size_t number, uint16_t port)
{
    unsigned char address[16] = {10};
    size_t size = family == AF_INET ? 4 : 16;
    address[size - 2] = (unsigned char)(number >> 8);
    address[size - 1] = (unsigned char)number;
    return endpoint_make(family, address, port);
}

/* The choices for the turns from 0 to 7, as digits; '-' for none. */
static const char *choices(enum balance balance)
{
    static char text[9];
    union endpoint client = client_at(AF_INET, 1, 50000);
    for (size_t turn = 0; turn < 8; turn++)
        text[turn] = "-0123"[balance_choose(balance, pool, COUNT, turn, &client) + 1];
    return text;
}

static int hash(const struct candidate *candidates, size_t count, size_t number)
{
    union endpoint client = client_at(AF_INET, number, 50000);
    return balance_choose(BALANCE_SOURCE_HASH, candidates, count, 0, &client);
}

TEST(round_robin_takes_turns_whatever_the_load)
{
    pool[1].channels = 1000;
    assert_string_equal(choices(BALANCE_ROUND_ROBIN), "01230123");
}

TEST(round_robin_passes_over_the_excluded_and_the_avoided)
{
    pool[1].excluded = true;
    pool[3].avoided = true;
    assert_string_equal(choices(BALANCE_ROUND_ROBIN), "02200220");
}

TEST(least_connections_takes_turns_among_the_least_loaded)
{
    pool[0].channels = pool[2].channels = 3;
    pool[1].channels = pool[3].channels = 2;
    assert_string_equal(choices(BALANCE_LEAST_CONNECTIONS), "11331133");
}

TEST(an_upstream_that_failed_is_the_last_resort_under_every_balance)
{
    for (size_t i = 0; i < COUNT_OF(balances); i++) {
        set_up(NULL);
        pool[0].avoided = pool[1].avoided = pool[3].avoided = true;
        pool[2].channels = 1000000;
        assert_string_equal(choices(balances[i]), "22222222");
        pool[0].excluded = pool[1].excluded = pool[2].excluded = true;
        assert_string_equal(choices(balances[i]), "33333333");
        pool[3].excluded = true;
        assert_string_equal(choices(balances[i]), "--------");
    }
}

TEST(a_backup_is_used_only_when_every_other_upstream_is_out)
{
    for (size_t i = 0; i < COUNT_OF(balances); i++) {
        set_up(NULL);
        pool[2].backup = pool[3].backup = true;
        pool[0].excluded = true;
        pool[1].channels = 1000000;
        assert_string_equal(choices(balances[i]), "11111111");
        pool[1].avoided = pool[3].avoided = true;
        assert_string_equal(choices(balances[i]), "22222222");
        pool[2].avoided = true; /* Among those that have failed, backups come last again. */
        assert_string_equal(choices(balances[i]), "11111111");
        pool[1].excluded = pool[2].excluded = true;
        assert_string_equal(choices(balances[i]), "33333333");
    }
}

TEST(backups_are_balanced_among_themselves)
{
    pool[0].excluded = pool[1].excluded = true;
    pool[2].backup = pool[3].backup = true;
    assert_string_equal(choices(BALANCE_ROUND_ROBIN), "22232223");
    pool[2].channels = 1;
    assert_string_equal(choices(BALANCE_LEAST_CONNECTIONS), "33333333");
}

TEST(an_empty_list_gives_none)
{
    assert_int_equal(hash(pool, 0, 1), -1);
}

TEST(source_hash_ignores_the_port_the_turn_and_the_load)
{
    for (size_t number = 0; number < 100; number++) {
        int first = hash(pool, COUNT, number);
        union endpoint again = client_at(AF_INET, number, (uint16_t)(1024 + number));
        pool[first].channels += 1000;
        assert_int_equal(balance_choose(BALANCE_SOURCE_HASH, pool, COUNT, number, &again), first);
    }
}

TEST(source_hash_moves_only_the_clients_of_an_upstream_that_is_gone)
{
    const struct candidate reordered[] = {pool[3], pool[2], pool[0]};
    for (size_t number = 0; number < CLIENTS; number++) {
        pool[1].avoided = false;
        int before = hash(pool, COUNT, number);
        const char *after = reordered[hash(reordered, COUNT_OF(reordered), number)].address;
        if (before != 1)
            assert_string_equal(after, pool[before].address);
        pool[1].avoided = true;
        assert_string_equal(after, pool[hash(pool, COUNT, number)].address);
    }
}

/* A release that hashed in another way would move clients at an upgrade. */
TEST(source_hash_is_fixed)
{
    char found[17] = "";
    for (size_t number = 0; number < 16; number++)
        found[number] = (char)('0' + hash(pool, COUNT, number));
    assert_string_equal(found, "3222223322220220");
}

TEST_MAIN(SCENARIO(round_robin_takes_turns_whatever_the_load),
          SCENARIO(round_robin_passes_over_the_excluded_and_the_avoided),
          SCENARIO(least_connections_takes_turns_among_the_least_loaded),
          SCENARIO(an_upstream_that_failed_is_the_last_resort_under_every_balance),
          SCENARIO(a_backup_is_used_only_when_every_other_upstream_is_out),
          SCENARIO(backups_are_balanced_among_themselves), SCENARIO(an_empty_list_gives_none),
          SCENARIO(source_hash_ignores_the_port_the_turn_and_the_load),
          SCENARIO(source_hash_moves_only_the_clients_of_an_upstream_that_is_gone),
          SCENARIO(source_hash_is_fixed))
