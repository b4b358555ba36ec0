/*
 * One worker's TLS handshakes take turns, since a step costs as much as a hundred requests. Only a
 * few steps run between two polls, so open channels are served through a flood. That worker's
 * thread only.
 */
#pragma once

#include "service/worker.h"

enum {
    HANDSHAKES_MAX = 1024,    /* Begun and not finished, on one worker. Each holds about 50 KB. */
    HANDSHAKE_SAFE_MS = 1000, /* Past that many, one older than this gives way to a new one. */
};

struct handshake_turn {
    struct job *job; /* Queued when it is granted or evicted. */
    struct list in_waiting, in_begun;
    uint64_t begun_ms;
    bool granted, evicted;
};

void handshake_turn_init(struct handshake_turn *turn, struct job *job);

/* Returns whether it may take one step now. Otherwise it waits in the queue. */
bool handshake_queue_ask(struct worker *worker, struct handshake_turn *turn);
void handshake_queue_leave(struct worker *worker, struct handshake_turn *turn);
