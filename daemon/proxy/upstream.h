/*
 * The list of a proxy service's upstreams (pool.h): following the config, draining, and reporting.
 * Any thread.
 */
#pragma once

#include "base/field.h"
#include "proxy/pool.h"

/* In the service's saved state, once for each upstream that is drained: its address. */
enum { TAG_DRAINED_UPSTREAM = 0x1003 | FIELD_MUST_UNDERSTAND };

/* As the functions of struct service_ops. */
int upstreams_start(struct service *service);
int upstreams_prepare(struct service *service, const struct service_config *next);
void upstreams_commit(struct service *service, const struct service_config *config);
void upstreams_shrink(struct service *service);
void upstreams_save(struct service *service, struct buffer *fields);
void upstreams_restore(struct service *service, struct record fields,
                       const struct drain_params *drain);
void upstreams_add_rows(struct service *service, bool listed, struct snapshot *snapshot,
                        struct service_row *row);

/* Takes the upstream with that address, listed or not. Fails for a bad address or no memory. */
bool upstreams_take(struct service *service, const char *text, struct lease *lease);
/* Empties the lease, which may be empty already. */
void upstream_release(struct lease *lease);

struct drain_params upstream_drain(struct upstream *upstream);
/* Drains a listed upstream; or, with no drain, resumes it. Returns 0 or -ENOENT. */
int upstreams_set_drain(struct service *service, const char *text, struct drain_params drain);
/* Whether one that is drained still has channels, in any process. */
bool upstreams_are_draining(struct service *service);
/* Whether each listed one is drained, is down, or has yet to pass a check. */
bool upstreams_are_all_out(struct service *service);
/* Whether the service lists that upstream and no other. */
bool upstream_is_the_only(struct upstream *upstream);
