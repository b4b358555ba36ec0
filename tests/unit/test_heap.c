/* The timers' heap, against a plain search. */
#include "unit.h"

#include "loop/heap.h"

TEST(random_changes_keep_the_least_on_top)
{
    enum { NODES = 100 };
    struct heap heap = {0};
    struct heap_node nodes[NODES] = {0};
    bool inside[NODES] = {0};
    srandom(1);

    for (int step = 0; step < 50000; step++) {
        size_t chosen =
            heap.least && random_below(4) == 0 ? (size_t)(heap.least - nodes) : random_below(NODES);
        assert_int_equal(heap_contains(&heap, &nodes[chosen]), inside[chosen]);
        if (inside[chosen])
            heap_remove(&heap, &nodes[chosen]);
        else
            heap_insert(&heap, &nodes[chosen], random_below(50));
        inside[chosen] = !inside[chosen];

        uint64_t least = UINT64_MAX;
        for (size_t i = 0; i < NODES; i++)
            if (inside[i] && nodes[i].key < least)
                least = nodes[i].key;
        assert_int_equal(heap.least ? heap.least->key : UINT64_MAX, least);
    }
}

/* Timers are mostly set in rising order, which makes the widest tree. */
TEST(many_rising_keys_come_out_in_order)
{
    static struct heap_node nodes[200000];
    struct heap heap = {0};
    for (size_t i = 0; i < COUNT_OF(nodes); i++)
        heap_insert(&heap, &nodes[i], i);
    for (size_t i = 0; i < COUNT_OF(nodes); i++) {
        assert_ptr_equal(heap.least, &nodes[i]);
        heap_remove(&heap, &nodes[i]);
    }
    assert_null(heap.least);
}

TEST_MAIN(cmocka_unit_test(random_changes_keep_the_least_on_top),
          cmocka_unit_test(many_rising_keys_come_out_in_order))
