/*
 * The config in force, and the services that it lists. For the admin op that is running
 * (admin_op.h).
 *
 * The start and a reload take the same steps: prepare, which may fail and block but changes nothing
 * that a client can see; then commit and open, which can do neither.
 */
#pragma once

#include "boss/listener.h"

struct registry_plan {
    struct config *config;
    const struct buffer *saved; /* See service/saved.h. */
    struct list listeners;      /* Of the new services. */
    struct service *services[SERVICES_MAX];
    bool is_new[SERVICES_MAX];
    size_t added, removed;
};

/* NULL until the first commit. */
const struct config *registry_config(void);

/*
 * Takes over `config`. New services take their listeners from `inherited` or from those that leave.
 * Returns 0; or a negative errno, after undoing it all and adding a line to `problems`.
 */
int registry_prepare(struct registry_plan *plan, struct config *config, const struct buffer *saved,
                     struct list *inherited, struct buffer *problems);
void registry_abandon(struct registry_plan *plan);

/* Puts the config in force. */
void registry_commit(struct registry_plan *plan);

/* Accepts for the new services, and drains those that are no longer listed. */
void registry_open(struct registry_plan *plan, struct buffer *warnings);

/* For a service that keeps state and ends with no successor. Logs that too. Takes NULL. */
void registry_warn_of_lost_state(const struct service *service, struct buffer *warnings);

/*
 * `lullctl drain` and `resume`. `upstream` may be NULL, and a `timeout_ms` of -1 is the config's.
 * Each returns as registry_prepare() does, and may add a warning to `problems` even if it succeeds.
 */
int registry_drain(const char *name, const char *upstream, int64_t timeout_ms,
                   struct buffer *problems);
/* With an upstream it is for any thread, so that a stop can still serve the clients that it holds.
 */
int registry_resume(const char *name, const char *upstream, struct buffer *problems);
