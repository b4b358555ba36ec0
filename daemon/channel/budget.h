/*
 * `max_buffered`: the memory that all channels' buffers share. Any thread, except where a channel
 * or a worker is passed.
 */
#pragma once

#include <stdbool.h>
#include <stddef.h>
#include <stdint.h>

struct channel;
struct worker;

enum { BUDGET_FRUGAL_READ_BYTES = 4096 };

void budget_set_limit(uint64_t limit_bytes);
uint64_t budget_limit_bytes(void);
size_t budget_buffered_bytes(void);

/* More than half of it is in use. */
bool budget_is_short(void);

/* How much to read at once: less when memory is short, since any of it may have to be kept. */
size_t budget_read_size(void);

void budget_init_worker(struct worker *worker);

/*
 * Takes note of what the channel holds. Past the limit, the holders that have been stalled longest
 * are reset, on whichever worker they are. If none is stalled, the largest are.
 */
void budget_account(struct channel *channel);
