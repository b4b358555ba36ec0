/*
 * An intrusive min-heap (a pairing heap), so that setting a timer cannot fail and costs no
 * allocation. No locking. A zeroed heap is empty and a zeroed node is in none.
 */
#pragma once

#include <stdbool.h>
#include <stdint.h>

struct heap_node {
    struct heap_node *child, *sibling;
    struct heap_node *previous; /* The elder sibling, or else the parent. */
    uint64_t key;
};

struct heap {
    struct heap_node *least;
};

void heap_insert(struct heap *heap, struct heap_node *node, uint64_t key);
void heap_remove(struct heap *heap, struct heap_node *node);

static inline bool heap_contains(const struct heap *heap, const struct heap_node *node)
{
    return node->previous || heap->least == node;
}
