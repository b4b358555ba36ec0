/*
 * A proxy service's pool of upstreams: which are listed, in use, down or drained. Any thread; one
 * lock for each service covers all of it, and nothing blocks under it. An upstream that a reload
 * drops lives on for as long as it is in use.
 */
#pragma once

#include "base/field.h"
#include "io/outbound.h"
#include "service/service.h"

struct upstream;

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

/* Returns true only the first time for each service. */
bool upstreams_may_warn_not_followed(struct service *service);

/* Only channels count towards least_connections, and hold up an upstream's drain. */
enum upstream_use { UPSTREAM_FOR_CHANNEL, UPSTREAM_FOR_CHECK, UPSTREAM_USES };

/* The places in the list that one client has tried. All zeroes at first. */
struct upstreams_tried {
    uint64_t places;
    uint32_t list_version;
};

/*
 * Gives back `failed`, which may be NULL, and takes the best upstream that has not been tried; NULL
 * if there is none. If a reload has changed the list meanwhile, only `failed` counts as tried.
 */
struct upstream *upstreams_choose(struct service *service, const union endpoint *client,
                                  struct upstream *failed, struct upstreams_tried *tried);

/* Takes the upstream with that address, listed or not. NULL for a bad address or no memory. */
struct upstream *upstreams_take(struct service *service, const char *text, enum upstream_use use);

void upstream_release(struct upstream *upstream, enum upstream_use use); /* Takes NULL. */

const char *upstream_text(const struct upstream *upstream);

/* outbound_connect(), to this upstream. The result decides whether the upstream is up or down. */
int upstream_connect(struct upstream *upstream, struct outbound *outbound,
                     const struct service_config *config, struct timer *timer);

struct drain_params upstream_drain(struct upstream *upstream);

/* Drains a listed upstream; or, with no drain, resumes it. Returns 0 or -ENOENT. */
int upstreams_set_drain(struct service *service, const char *text, struct drain_params drain);
