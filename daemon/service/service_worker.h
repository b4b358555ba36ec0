/*
 * A service's share of one worker: its channels there, and that worker's copy of the service's
 * facts, so that serving takes no lock. The worker's thread only. Modules know it as a lull_loop.
 */
#pragma once

#include "service/service.h"
#include "service/worker.h"

struct service_worker {
    _Alignas(64) struct counters counters; /* In cache lines of their own. */
    struct service *service;
    struct worker *worker;
    struct async async;
    struct list channels;
    struct task_owner tasks; /* Paused once for each frozen channel. */
    void *state;             /* The kind's. */
    bool begun;
    atomic_bool channels_need_waking; /* Any thread may set it, and then ring the bell. */

    const struct service_config *config;
    struct drain_params drain;
    enum service_stage stage;
};

/* On the thread that creates the service. */
void service_worker_init(struct service_worker *service_worker, struct service *service,
                         struct worker *worker);

/* Lets the kind set up, unless it has. */
void service_worker_begin(struct service_worker *service_worker);

/* Puts a channel under every drain that applies to the share. */
void service_worker_apply_drains(struct service_worker *service_worker, struct channel *channel);
