/*
 * When each of a pool's servers is checked: every `health_interval`; soon after it has failed or
 * been resumed; every 100 ms while clients are held; and when somebody asks whether the service is
 * ready. The first worker does the checks.
 */
#pragma once

#include "protocol/readiness.h"
#include "proxy/pool.h"

/* For a new pool. Returns 0 or -ENOMEM. */
int health_init(struct pool *pool);

/* On the first worker, when the service's config or stage has changed. */
void health_sync(struct service_worker *service_worker);

/*
 * Whether the upstream named `only`, or with NULL any, could serve a client, going by what was
 * known a second before `asked_ms` or later. If that takes checks, it starts them and is undecided,
 * unless `at_once`. Any thread.
 */
enum readiness health_ask(struct pool *pool, const char *only, uint64_t asked_ms, bool at_once);
