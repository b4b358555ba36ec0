/*
 * A service's share of one worker: its channels there, and that worker's copy of the service's
 * facts, so that serving takes no lock. The worker's thread only. Modules know it as a lull_loop.
 */
#pragma once

#include "service/service.h"
#include "service/worker.h"

struct share {
    _Alignas(64) struct counters counters; /* In cache lines of their own. */
    struct service *service;
    struct worker *worker;
    struct bell bell;
    struct list channels;
    struct task_owner tasks; /* Paused once for each frozen channel. */
    void *state;             /* The kind's. */
    bool begun;
    atomic_bool channels_need_waking; /* Any thread may set it, and then ring the bell. */

    const struct service_config *config;
    struct drain_order order;
    enum service_stage stage;
};

/* On the thread that creates the service. */
void share_init(struct share *share, struct service *service, struct worker *worker);

/* Lets the kind set up, unless it has. */
void share_begin(struct share *share);

/* Puts a channel under every drain that applies to the share. */
void share_apply_orders(struct share *share, struct channel *channel);
