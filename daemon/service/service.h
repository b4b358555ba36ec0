/*
 * A running service. Any thread; the functions that change a service's stage, config or drain are
 * for one thread at a time.
 *
 * A service is never freed, since a module may keep a pointer to it. So the list of services can be
 * walked without a lock, even while the current entry is being taken out. A service that has ended
 * frees all that it can apart from its own struct.
 */
#pragma once

#include "base/latch.h"
#include "loop/async.h"
#include "loop/offload.h"
#include "service/counters.h"
#include "service/service_ops.h"
#include "service/worker.h"

enum service_stage {
    SERVICE_PLANNED, /* For a config that is not in force yet. */
    SERVICE_LISTED,
    SERVICE_REMOVED, /* Its channels and tasks are finishing. */
    SERVICE_CLOSING, /* Its loop hooks are running. */
    SERVICE_RETIRED,
};

/* How far a hand-over has stopped a service; see handover/quiesce.h. */
enum service_pause {
    PAUSE_NONE,
    PAUSE_REQUESTS, /* Its clients are not read. */
    PAUSE_CHANNELS, /* Only its tasks run: no channel, timer or watch. */
    PAUSE_ALL,      /* Its state is still the previous process's. */
    PAUSE_FOR_GOOD, /* Its state is another process's, so nothing may act on this copy. */
};

/* Added to a service's `tasks`, while that is 0, to refuse more. */
#define SERVICE_TASKS_FROZEN (~(SIZE_MAX >> 1))

/*
 * The part of a service that lives on one worker: its channels there, and a copy of the service's
 * state, so that serving takes no lock. That worker's thread only. Modules know it as a lull_loop.
 */
struct service_worker {
    _Alignas(64) struct counters counters; /* In cache lines of their own. */
    struct service *service;
    struct worker *worker;
    struct async async;
    struct list channels;
    struct task_owner tasks, timers; /* Paused by `pause`, and once for each frozen channel. */
    void *state;                     /* The handler's. */
    bool begun, has_moved_channels;
    atomic_bool channels_need_waking; /* Any thread may set it, and then send `async`. */
    atomic_bool timers_need_running;  /* The same, for schedule_run_early(). */

    const struct service_config *config;
    struct drain_params drain;
    enum service_stage stage;
    enum service_pause pause;
};

struct service {
    /* Constant once service_start() has returned. */
    const struct service_ops *ops;
    const struct channel_ops *channel_ops;
    const struct service_config *origin; /* Its first config, for what no reload changes. */
    const char *name;
    bool background;                /* As in struct handler. */
    void *state;                    /* The handler's. */
    struct service_worker *workers; /* One for each worker, by its index. */
    struct stats *stats;

    struct service *_Atomic next;
    struct service *next_retired;
    struct counters at_boss;
    _Atomic size_t open;         /* Connections, those on their way to a worker too. */
    _Atomic size_t queued;       /* Clients still to be accepted from a listener that is closing. */
    _Atomic size_t outbound;     /* Among `open`, those that its module has opened. */
    _Atomic size_t closing_last; /* Among `open`, those that its module has close last. */
    _Atomic size_t active;       /* Among `open`, the clients that may still make a request. */
    _Atomic size_t tasks;        /* Its module's, posted or offloaded, until they have run. */
    _Atomic size_t users; /* References: from the config, listeners, connections and tasks. */
    _Atomic uint64_t tasks_refused_from_ms; /* Once it is removed: the end of its drain. */
    _Atomic uint64_t warned_last_call_ms; /* Of the latest drain that has warned of its guesses. */
    _Atomic enum service_stage stage;
    atomic_bool was_listed, needs_stop;
    atomic_bool drain_unannounced;  /* "drained" has yet to be logged. */
    struct offload_queue offloads;  /* Its module's work. */
    struct offload_queue callbacks; /* on_reload and on_stop, which must not wait behind that. */
    struct offload stopping;
    unsigned reloads_due; /* See module/on_reload.c. */

    /* For a hand-over. */
    _Atomic enum service_pause pause;
    atomic_bool movable;           /* The next process will take its channels, and any state. */
    atomic_bool moves_whole;       /* All of it must move at one instant, or none. */
    atomic_bool left_tasks_behind; /* Channels began to move while it still had tasks. */
    bool is_in_successor;          /* The next process has a service of this name. */
    bool lost_state;               /* Its state did not arrive, so its channels make no sense. */
    const char *obstacle;          /* Why it cannot move whole; or NULL. */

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

/* Has every channel look at its drains and limits again. Never blocks. */
void services_wake_channels(void);

/* Lets each service of the handler clean up, if it has not yet; this may block. */
void services_stop(const struct handler *handler);

/* For service_start.c: adds a new service to the list. */
void service_enlist(struct service *service);

/* Lists the service, or gives a listed one a new config. Its handler must have prepared for it. */
void service_commit(struct service *service, const struct service_config *config);

/* The config in force. Give it back with service_config_release(). */
const struct service_config *service_config(struct service *service);

/* Drains the channels and cuts those left at the timeout; or, with no drain, resumes. */
void service_set_drain(struct service *service, struct drain_params drain);
struct drain_params service_drain(struct service *service);
bool service_is_drained(struct service *service);

/* Drains it for good. Once it has no users its loop hooks run, and then its handler's stop(). */
void service_remove(struct service *service, struct drain_params drain);

/* Makes every worker look at the service again. */
void service_notify_workers(struct service *service);

void service_set_pause(struct service *service, enum service_pause pause);

/* Whether a reload has removed it, and its time to drain is over. Any thread. */
bool service_refuses_tasks(const struct service *service);

/* Whether its channels can move to and from a service with that signature (service_ops.h). */
bool service_has_signature(const struct service *service, const char *signature);

/* Takes a reference, unless the service has ended. */
bool service_enter(struct service *service);
void service_leave(struct service *service);

/*
 * Counts a connection, as `active` too, and reserves its descriptors and a reference. The second
 * undoes all that; and so does the third, for one that has been taken off `active` already.
 */
void service_count_open(struct service *service);
void service_count_abandoned(struct service *service);
void service_count_closed(struct service *service);

static inline bool service_keeps_state(const struct service *service)
{
    return service->origin->handler->keeps_state;
}

static inline bool service_pause_halts_channels(enum service_pause pause)
{
    return pause == PAUSE_CHANNELS || pause == PAUSE_ALL;
}
