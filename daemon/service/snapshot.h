/*
 * What is open at one moment, as plain data: a row for each service name, whichever services and
 * processes its channels belong to. No locking. All zeroes is an empty snapshot.
 *
 * As with a buffer, a lack of memory sets `failed`, to be checked once at the end.
 */
#pragma once

#include <sys/types.h>

#include "config/config.h"
#include "service/counters.h"

enum { SNAPSHOT_HANDLER_SIZE = 129 };

enum health { HEALTH_UNKNOWN, HEALTH_UP, HEALTH_DOWN, HEALTHS };
extern const char *const health_names[HEALTHS];

struct upstream_row {
    char text[TARGET_TEXT_SIZE];
    size_t channels;
    /* All the channels of the services that would still connect one of them to it. */
    size_t potential_channels;
    /* Of this process's config and service. */
    bool listed, backup, drained, awaits_check;
    enum health health;
};

struct service_row {
    char name[SERVICE_NAME_SIZE], handler[SNAPSHOT_HANDLER_SIZE], listen[TARGET_TEXT_SIZE];
    bool background;
    bool listed, drained; /* In this process. */
    size_t channels, held;
    struct totals totals;
    struct upstream_row *upstreams;
    size_t upstream_count;
    /* The addresses that follow `listen`, for a service of this process. */
    char (*more_addresses)[TARGET_TEXT_SIZE];
    size_t more_address_count;
};

/* An earlier process, which still drains. */
struct process_row {
    pid_t pid;
    size_t channels;
    bool complete; /* Otherwise it may have channels that the snapshot does not show. */
};

/* What earlier processes have lost besides channels, since this one started. */
struct earlier_losses {
    uint64_t tasks_dropped;
    uint64_t failures; /* A process was stuck, died or had to be cut, or a message was lost. */
};

struct snapshot {
    struct service_row *services;
    struct process_row *processes;
    size_t service_count, process_count, buffered_bytes;
    struct earlier_losses losses;
    bool failed;
};

struct service_row *snapshot_find_service(const struct snapshot *snapshot, const char *name);
struct upstream_row *snapshot_find_upstream(const struct service_row *service, const char *text);

/* Each adds the channels to the row of that name, or else adds a row like the one given. */
struct service_row *snapshot_add_service(struct snapshot *snapshot, const struct service_row *row);
void snapshot_add_upstream(struct snapshot *snapshot, struct service_row *service,
                           const struct upstream_row *row);
void snapshot_add_process(struct snapshot *snapshot, struct process_row row);
void snapshot_add_all(struct snapshot *snapshot, const struct snapshot *more);

void snapshot_add_address(struct snapshot *snapshot, struct service_row *service,
                          const struct target *address);

/* Without background services. */
size_t snapshot_channels(const struct snapshot *snapshot);

/*
 * An upstream's users include its potential channels: a drain in one service does not reach
 * another, removed or in an earlier process, whose client may be about to end its handshake or to
 * fail over.
 */
size_t snapshot_upstream_users(const struct snapshot *snapshot, const char *name,
                               const char *upstream);
/* The channels to that upstream of services which have left the config, as after a renaming. */
size_t snapshot_unlisted_users(const struct snapshot *snapshot, const char *upstream);

/* Whether it shows every channel that there is. */
bool snapshot_is_complete(const struct snapshot *snapshot);

/* Whether nothing uses the service, or with `upstream` that upstream of it, in any process. */
bool snapshot_is_unused(const struct snapshot *snapshot, const char *name, const char *upstream);

/* For the next process, so only the channels: nothing of this one's config, and no totals. */
void snapshot_put(struct buffer *out, const struct snapshot *snapshot);
void snapshot_get(struct record *fields, struct snapshot *snapshot);

void snapshot_free(struct snapshot *snapshot);
