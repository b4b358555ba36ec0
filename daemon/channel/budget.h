/*
 * The two things that all channels share and could use up: descriptors, and memory for buffered
 * bytes. Any thread, except where a channel or a worker is passed.
 */
#pragma once

#include <stdbool.h>
#include <stdint.h>

#include "base/latch.h"

struct channel;
struct worker;

/* A connection has closed, so there may be room for another. */
extern struct latch budget_room_made;

/* A connection has opened or closed. */
extern struct latch budget_connections_changed;

/* Gives connections what is left of the limit, less a reserve for reloads, lullctl and systemd. */
void budget_count_descriptors(void);

/* What is `urgent` may use part of the reserve, so that probes still get through. */
bool budget_has_descriptors(size_t count, bool urgent);
void budget_take_descriptors(size_t count);
void budget_return_descriptors(size_t count);

void budget_set_buffer_limit(uint64_t limit_bytes);
size_t budget_buffered_bytes(void);

/* How much to read at once: less when memory is short, since any of it may have to be kept. */
size_t budget_read_size(void);

void budget_init_worker(struct worker *worker);

/* Takes note of what the channel holds. Past the limit, the stalest holders are reset. */
void budget_account(struct channel *channel);
