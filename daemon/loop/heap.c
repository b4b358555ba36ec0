#include "loop/heap.h"

#include <stddef.h>

/* Joins two trees, either of which may be NULL. The result's `sibling` is for the caller to set. */
static struct heap_node *meld(struct heap_node *a, struct heap_node *b)
{
    if (!a || !b)
        return a ? a : b;
    struct heap_node *parent = b->key < a->key ? b : a, *child = parent == a ? b : a;
    child->previous = parent;
    child->sibling = parent->child;
    if (parent->child)
        parent->child->previous = child;
    parent->child = child;
    return parent;
}

/* In pairs from the left, then all from the right: this order keeps removal logarithmic. */
static struct heap_node *meld_siblings(struct heap_node *first)
{
    struct heap_node *pairs = NULL, *all = NULL;
    while (first) {
        struct heap_node *second = first->sibling, *rest = second ? second->sibling : NULL;
        struct heap_node *pair = meld(first, second);
        pair->sibling = pairs;
        pairs = pair;
        first = rest;
    }
    while (pairs) {
        struct heap_node *rest = pairs->sibling;
        all = meld(all, pairs);
        pairs = rest;
    }
    return all;
}

static void set_root(struct heap *heap, struct heap_node *root)
{
    heap->least = root;
    if (root)
        root->previous = root->sibling = NULL;
}

void heap_insert(struct heap *heap, struct heap_node *node, uint64_t key)
{
    *node = (struct heap_node){.key = key};
    set_root(heap, meld(heap->least, node));
}

void heap_remove(struct heap *heap, struct heap_node *node)
{
    struct heap_node *rest = NULL;
    if (node != heap->least) {
        rest = heap->least;
        if (node->previous->child == node)
            node->previous->child = node->sibling;
        else
            node->previous->sibling = node->sibling;
        if (node->sibling)
            node->sibling->previous = node->previous;
    }
    set_root(heap, meld(rest, meld_siblings(node->child)));
    *node = (struct heap_node){0};
}
