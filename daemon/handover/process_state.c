#include "handover/process_state.h"

#include <errno.h>
#include <string.h>
#include <unistd.h>

#include "module/modules.h"
#include "proxy/upstream.h"
#include "service/stats.h"

enum { COUNTERS_MAX = 256 }; /* A later release may count more. */

/* ---- Listeners ---- */

void process_state_put_listener(struct batch *batch, const struct listener *listener)
{
    record_put_number(&batch->records, listener->activated);
    record_put_text(&batch->records, listener->name);
    batch->fds[batch->fd_count++] = listener->watch.fd;
}

int process_state_get_listeners(struct batch *batch, struct list *inherited)
{
    struct record record = record_of(&batch->records);
    for (size_t i = 0; i < batch->fd_count; i++) {
        char name[SERVICE_NAME_SIZE];
        bool activated = record_get_number(&record, 1);
        record_get_text(&record, name, sizeof name);
        int result = listeners_add(inherited, batch->fds[i], activated ? name : NULL);
        batch->fds[i] = -1;
        if (result == -ENOTCONN) /* The other process has closed it for every copy. */
            return -ECANCELED;
        if (result < 0)
            return result == -ENOMEM ? result : -EBADMSG;
    }
    return record.failed || record_has_more(&record) ? -EBADMSG : 0;
}

/* ---- What is drained: a service's name, and an upstream's address or nothing ---- */

struct drained_entry {
    char service[SERVICE_NAME_SIZE], upstream[TARGET_TEXT_SIZE];
};

static void put_drained_entry(struct service *service, const char *upstream, void *out)
{
    record_put_text(out, service->name);
    record_put_text(out, upstream);
}

static void put_drained(struct buffer *out)
{
    SERVICES_EACH (service) {
        if (service->stage != SERVICE_LISTED)
            continue;
        if (service_is_drained(service))
            put_drained_entry(service, "", out);
        upstreams_visit_drained(service, put_drained_entry, out);
    }
}

static bool next_drained(struct record *record, struct drained_entry *entry)
{
    if (!record_has_more(record))
        return false;
    record_get_text(record, entry->service, sizeof entry->service);
    record_get_text(record, entry->upstream, sizeof entry->upstream);
    return !record->failed;
}

void drained_note(struct drained *drained)
{
    put_drained(&drained->records);
}

bool drained_has_service(const struct drained *drained, const char *name)
{
    struct record record = record_of(&drained->records);
    for (struct drained_entry entry; next_drained(&record, &entry);)
        if (strcmp(entry.service, name) == 0 && !entry.upstream[0])
            return true;
    return false;
}

void drained_apply(const struct drained *drained, struct service *service,
                   struct drain_params drain)
{
    struct record record = record_of(&drained->records);
    for (struct drained_entry entry; next_drained(&record, &entry);) {
        if (strcmp(entry.service, service->name) != 0)
            continue;
        if (entry.upstream[0])
            upstreams_set_drain(service, entry.upstream, drain);
        else
            service_set_drain(service, drain);
    }
}

void process_state_put(struct buffer *out)
{
    record_put_number(out, (uint64_t)getpid());
    put_drained(out);
}

int process_state_get(const struct buffer *records, pid_t *pid, struct drained *drained)
{
    struct record record = record_of(records);
    pid_t sender = (pid_t)record_get_number(&record, INT32_MAX);
    struct bytes entries = record.rest;
    for (struct drained_entry entry; next_drained(&record, &entry);)
        continue;
    if (record.failed)
        return -EBADMSG;
    *pid = sender;
    return buffer_append(&drained->records, entries.data, entries.size);
}

/* ---- The offer ---- */

void process_state_put_offer(struct buffer *out, struct list *listeners,
                             const struct config *config)
{
    struct buffer ids = {0};
    LIST_EACH (at, listeners)
        record_put_number(&ids, listener_of(at)->id);
    record_put_buffer(out, &ids);
    out->failed |= ids.failed;
    buffer_free(&ids);

    for (size_t i = 0; i < config->service_count; i++) {
        const struct service_config *service = config->services[i];
        char protocol[BATCH_PROTOCOL_SIZE];
        if (modules_kind(service)->can_move(service)) {
            record_put_text(out, service->name);
            record_put_text(out, batch_protocol(service, protocol));
        }
    }
}

static bool has_id(struct record ids, uint64_t id)
{
    while (record_has_more(&ids))
        if (record_get_number(&ids, UINT64_MAX) == id)
            return true;
    return false;
}

int process_state_get_offer(const struct buffer *records, struct list *listeners)
{
    struct record record = record_of(records), ids = {.rest = record_get_bytes(&record)};
    record.failed |= ids.rest.size % sizeof(uint64_t) != 0;
    LIST_EACH (at, listeners)
        if (!has_id(ids, listener_of(at)->id))
            listener_free(listener_of(at));

    SERVICES_EACH (service)
        service->movable = false;
    while (record_has_more(&record)) {
        char name[SERVICE_NAME_SIZE], theirs[BATCH_PROTOCOL_SIZE], ours[BATCH_PROTOCOL_SIZE];
        record_get_text(&record, name, sizeof name);
        record_get_text(&record, theirs, sizeof theirs);
        struct service *service = services_find(name);
        if (service)
            service->movable = service->kind->can_move(service->origin) &&
                               strcmp(batch_protocol(service->origin, ours), theirs) == 0;
    }
    return record.failed ? -EBADMSG : 0;
}

/* ---- Counters ---- */

static void put_gains(const char *name, const struct totals *gains, void *out)
{
    record_put_text(out, name);
    record_put_number(out, COUNTERS);
    for (int i = 0; i < COUNTERS; i++)
        record_put_number(out, gains->values[i]);
}

void process_state_put_counts(struct buffer *out)
{
    stats_visit_gains(put_gains, out);
}

int process_state_get_counts(const struct buffer *records)
{
    struct record record = record_of(records);
    while (record_has_more(&record)) {
        char name[SERVICE_NAME_SIZE];
        struct totals totals = {0};
        record_get_text(&record, name, sizeof name);
        for (uint64_t i = 0, count = record_get_number(&record, COUNTERS_MAX); i < count; i++) {
            uint64_t value = record_get_number(&record, UINT64_MAX);
            if (i < COUNTERS)
                totals.values[i] = value;
        }
        if (!record.failed)
            stats_add(name, &totals);
    }
    return record.failed ? -EBADMSG : 0;
}
