/*
 * Holding clients that have no upstream, until one passes its check or `hold_timeout` is up. Each
 * worker has a queue for each service, and only that worker's thread uses it.
 *
 * Clients are released oldest first, at a rate that starts low and keeps rising, so that an
 * upstream which has just started is not swamped. Clients that come meanwhile join the queue.
 */
#pragma once

#include "service/service.h"

/* One client's place. To begin, set `job` and zero the rest. */
struct hold {
    struct heap_node node;
    uint64_t place;  /* In the order of the queue; it is kept if the client has to wait again. */
    struct job *job; /* Queued when the state changes. */
    enum { HOLD_NONE, HOLD_WAITING, HOLD_RELEASED, HOLD_EXPIRED } state;
};

/* `since_ms` is when it first needed an upstream. It may expire at once. Returns 0 or -ENOMEM. */
int hold_enter(struct service_worker *service_worker, struct hold *hold, uint64_t since_ms);
/* For one that has connected, or has ended. Safe in any state. */
void hold_leave(struct service_worker *service_worker, struct hold *hold);

/* Whether a client that needs an upstream now must wait behind others. */
bool hold_has_waiting(const struct service_worker *service_worker);
