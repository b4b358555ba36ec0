/*
 * A running service. Any thread; the functions that change a service's stage, config or drain
 * order are for one thread at a time.
 *
 * A service is never freed, since a module may keep a pointer to it. So the list of services can be
 * walked without a lock, even by one who stands on a service as it ends and is taken out. It then
 * gives back all that it can.
 */
#pragma once

#include "base/latch.h"
#include "channel/channel_ops.h"
#include "loop/offload.h"
#include "service/counters.h"

/* When a drain began, and its times. All zeroes is no drain. */
struct drain_params {
    uint64_t start_ms, quiet_period_ms, timeout_ms;
};

enum service_stage {
    SERVICE_PLANNED, /* For a config that is not in force yet. */
    SERVICE_LISTED,
    SERVICE_REMOVED, /* Its channels and tasks are finishing. */
    SERVICE_CLOSING, /* Its loop hooks are running. */
    SERVICE_RETIRED,
};

struct service {
    /* Constant once service_create() has returned. */
    const struct kind *kind;
    const struct service_config *origin; /* Good for the settings that no reload changes. */
    const char *name;
    bool background; /* Its channels neither hold a drain nor show in the report. */
    void *state;     /* The kind's. */
    struct service_worker *workers;
    struct stats *stats;

    struct service *_Atomic next;
    struct service *next_retired;
    struct counters at_boss;
    _Atomic size_t open; /* Connections, those on their way to a worker too. */
    _Atomic size_t
        queued; /* Clients in the queue of a listener that is closing, still to be taken. */
    _Atomic size_t users; /* Its place in the config, listeners, connections and tasks. */
    _Atomic uint64_t tasks_refused_from_ms;
    _Atomic uint64_t warned_last_call_ms; /* Of the latest drain that has warned of its guesses. */
    _Atomic enum service_stage stage;
    atomic_bool was_listed, needs_stop, drain_unannounced;
    atomic_bool movable;            /* The next process will take its channels. */
    struct offload_queue offloads;  /* Its module's work. */
    struct offload_queue callbacks; /* on_reload and on_stop, which must not wait behind that. */
    struct offload stopping;
    unsigned reloads_due; /* See module/on_reload.c. */

    pthread_mutex_t lock;
    const struct service_config *config;
    struct drain_params drain;
};

/* A connection has opened or closed. */
extern struct latch services_open_changed;

struct service *services_first(void);
/* NOLINTNEXTLINE(bugprone-macro-parentheses): `at` is a name to declare. */
#define SERVICES_EACH(at) for (struct service *at = services_first(); at; at = at->next)

/* The listed service of that name, or NULL. */
struct service *services_find(const char *name);

/* The connections of this process, without those of background services. */
size_t services_open(void);

/* Logs "drained" for each service of which that has become true. */
void services_announce_drained(void);

/* Lets each service of the module clean up, if it has not yet; this may block. */
void services_stop(const struct lull_module *module);

/* Makes and starts a planned service; this may block. Returns 0 or a negative errno. */
int service_create(const struct kind *kind, const struct service_config *config,
                   struct service **created);

/* Lists the service, or gives a listed one a new config. Its kind must have prepared for it. */
void service_commit(struct service *service, const struct service_config *config);

/* The config in force. Give it back with service_config_release(). */
const struct service_config *service_config(struct service *service);

/* Drains the channels and cuts those left at the timeout; or, with no drain, resumes. */
void service_set_drain(struct service *service, struct drain_params drain);
struct drain_params service_drain(struct service *service);
bool service_is_drained(struct service *service);

/* Drains it for good. Once it has no users its loop hooks run, and then its kind's stop(). */
void service_remove(struct service *service, struct drain_params drain);

/* Makes every worker look at the service again. */
void service_notify_workers(struct service *service);

/* Whether a reload has removed it, and its time to drain is over. Any thread. */
bool service_refuses_tasks(const struct service *service);

/* Becomes a user, unless the service has ended. */
bool service_enter(struct service *service);
void service_leave(struct service *service);

/* A user counts a connection in, having taken its descriptors; closing it gives both back. */
void service_count_open(struct service *service);
void service_count_closed(struct service *service);

static inline struct drain_params drain_params_make(const struct shutdown_times *times,
                                                    uint64_t now_ms)
{
    return (struct drain_params){.start_ms = now_ms,
                                 .quiet_period_ms = (uint64_t)times->quiet_period_ms,
                                 .timeout_ms = (uint64_t)times->timeout_ms};
}
