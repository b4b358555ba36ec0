/* What a service asks of its handler. A function that is marked optional may be NULL. */
#pragma once

#include "config/config.h"

struct drain_params;
struct service;
struct service_row;
struct service_worker;
struct snapshot;

enum { SERVICE_SIGNATURE_SIZE = 160 };

struct service_ops {
    size_t descriptors; /* For each channel. */

    /* Off the loops. All but commit() may block, and all but start() are optional. */
    int (*start)(struct service *service);
    int (*prepare)(struct service *service, const struct service_config *next);
    void (*commit)(struct service *service, const struct service_config *next);
    void (*stop)(struct service *service); /* Only if start() has set `needs_stop`. */

    /* Any thread; optional, and neither may block. shrink() frees what an ended service holds. */
    void (*shrink)(struct service *service);
    void (*add_upstreams)(struct service *service, bool listed, struct snapshot *snapshot,
                          struct service_row *row);

    /* On each worker: once, first of all; and after each service_notify_workers(). Optional. */
    void (*on_worker_start)(struct service_worker *service_worker);
    void (*on_worker_sync)(struct service_worker *service_worker);

    /*
     * Writes what two services must have in common for channels to move between them, and returns
     * `text`. Returns NULL if this service's channels cannot move.
     */
    const char *(*signature)(const struct service_config *config,
                             char text[SERVICE_SIGNATURE_SIZE]);

    /*
     * What outlasts the service when a reload or a new process replaces it, as fields
     * (base/field.h). restore() drains by `drain` whatever was drained. Optional; neither may
     * block.
     */
    void (*save)(struct service *service, struct buffer *fields);
    void (*restore)(struct service *service, struct record fields,
                    const struct drain_params *drain);

    /* If the handler `keeps_state`: that state, while nothing else runs. Both may block. */
    int (*save_state)(struct service *service, struct buffer *state);
    int (*restore_state)(struct service *service, struct bytes state);
};
