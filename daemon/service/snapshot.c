#include "service/snapshot.h"

#include <stdlib.h>
#include <string.h>

/* Returns the array with room for one more item; or NULL, and then the old one stands. */
static void *grow(struct snapshot *snapshot, void *items, size_t count, size_t item_size)
{
    bool is_full = (count & (count - 1)) == 0; /* It doubles at each power of two. */
    if (is_full && !(items = reallocarray(items, count ? 2 * count : 1, item_size)))
        snapshot->failed = true;
    return items;
}

struct service_row *snapshot_find_service(const struct snapshot *snapshot, const char *name)
{
    for (size_t i = 0; i < snapshot->service_count; i++)
        if (strcmp(snapshot->services[i].name, name) == 0)
            return &snapshot->services[i];
    return NULL;
}

struct upstream_row *snapshot_find_upstream(const struct service_row *service, const char *text)
{
    for (size_t i = 0; i < service->upstream_count; i++)
        if (strcmp(service->upstreams[i].text, text) == 0)
            return &service->upstreams[i];
    return NULL;
}

struct service_row *snapshot_add_service(struct snapshot *snapshot, const struct service_row *row)
{
    struct service_row *found = snapshot_find_service(snapshot, row->name), *rows;
    if (found) {
        found->channels += row->channels;
    } else if ((rows = grow(snapshot, snapshot->services, snapshot->service_count, sizeof *rows))) {
        snapshot->services = rows;
        found = &rows[snapshot->service_count++];
        *found = *row;
        found->upstreams = NULL;
        found->upstream_count = 0;
    }
    return found;
}

void snapshot_add_upstream(struct snapshot *snapshot, struct service_row *service,
                           const struct upstream_row *row)
{
    struct upstream_row *found = snapshot_find_upstream(service, row->text), *rows;
    if (found) {
        found->channels += row->channels;
    } else if ((rows = grow(snapshot, service->upstreams, service->upstream_count, sizeof *rows))) {
        service->upstreams = rows;
        rows[service->upstream_count++] = *row;
    }
}

void snapshot_add_process(struct snapshot *snapshot, struct process_row row)
{
    struct process_row *rows =
        grow(snapshot, snapshot->processes, snapshot->process_count, sizeof *rows);
    if (rows) {
        snapshot->processes = rows;
        rows[snapshot->process_count++] = row;
    }
}

void snapshot_add_all(struct snapshot *snapshot, const struct snapshot *more)
{
    for (size_t i = 0; i < more->service_count; i++) {
        const struct service_row *row = &more->services[i];
        struct service_row *service = snapshot_add_service(snapshot, row);
        for (size_t j = 0; service && j < row->upstream_count; j++)
            snapshot_add_upstream(snapshot, service, &row->upstreams[j]);
    }
    for (size_t i = 0; i < more->process_count; i++)
        snapshot_add_process(snapshot, more->processes[i]);
    snapshot->buffered_bytes += more->buffered_bytes;
    snapshot->failed |= more->failed;
}

void snapshot_free(struct snapshot *snapshot)
{
    for (size_t i = 0; i < snapshot->service_count; i++)
        free(snapshot->services[i].upstreams);
    free(snapshot->services);
    free(snapshot->processes);
    *snapshot = (struct snapshot){0};
}

/* ---- Questions ---- */

size_t snapshot_channels(const struct snapshot *snapshot)
{
    size_t channels = 0;
    for (size_t i = 0; i < snapshot->service_count; i++)
        channels += snapshot->services[i].background ? 0 : snapshot->services[i].channels;
    return channels;
}

static size_t users_of(const struct service_row *service, const char *text)
{
    const struct upstream_row *upstream = snapshot_find_upstream(service, text);
    return upstream ? upstream->channels : 0;
}

size_t snapshot_unlisted_users(const struct snapshot *snapshot, const char *upstream)
{
    size_t channels = 0;
    for (size_t i = 0; i < snapshot->service_count; i++)
        if (!snapshot->services[i].listed)
            channels += users_of(&snapshot->services[i], upstream);
    return channels;
}

bool snapshot_is_complete(const struct snapshot *snapshot)
{
    bool complete = !snapshot->failed;
    for (size_t i = 0; i < snapshot->process_count; i++)
        complete &= snapshot->processes[i].complete;
    return complete;
}

bool snapshot_is_unused(const struct snapshot *snapshot, const char *name, const char *upstream)
{
    const struct service_row *service = snapshot_find_service(snapshot, name);
    if (service && (upstream ? users_of(service, upstream) : service->channels) > 0)
        return false;
    return snapshot_is_complete(snapshot) &&
           (!upstream || snapshot_unlisted_users(snapshot, upstream) == 0);
}

/* ---- Records ---- */

static void put_service(struct buffer *out, const struct service_row *service)
{
    record_put_text(out, service->name);
    record_put_text(out, service->handler);
    record_put_text(out, service->listen);
    record_put_number(out, service->background);
    record_put_number(out, service->channels);
    for (size_t i = 0; i < service->upstream_count; i++) {
        if (service->upstreams[i].channels > 0) {
            record_put_number(out, service->upstreams[i].channels);
            record_put_text(out, service->upstreams[i].text);
        }
    }
    record_put_number(out, 0);
}

static void get_service(struct record *record, struct snapshot *snapshot)
{
    struct service_row row = {.listed = false};
    record_get_text(record, row.name, sizeof row.name);
    record_get_text(record, row.handler, sizeof row.handler);
    record_get_text(record, row.listen, sizeof row.listen);
    row.background = record_get_number(record, 1);
    row.channels = (size_t)record_get_number(record, INT32_MAX);
    struct service_row *service = snapshot_add_service(snapshot, &row);

    struct upstream_row upstream = {.listed = false};
    while ((upstream.channels = (size_t)record_get_number(record, INT32_MAX)) > 0) {
        record_get_text(record, upstream.text, sizeof upstream.text);
        if (service)
            snapshot_add_upstream(snapshot, service, &upstream);
    }
}

void snapshot_put(struct buffer *out, const struct snapshot *snapshot)
{
    record_put_number(out, snapshot->buffered_bytes);
    record_put_number(out, snapshot->process_count);
    for (size_t i = 0; i < snapshot->process_count; i++) {
        record_put_number(out, (uint64_t)snapshot->processes[i].pid);
        record_put_number(out, snapshot->processes[i].channels);
        record_put_number(out, snapshot->processes[i].complete);
    }
    for (size_t i = 0; i < snapshot->service_count; i++)
        if (snapshot->services[i].channels > 0)
            put_service(out, &snapshot->services[i]);
    out->failed |= snapshot->failed;
}

void snapshot_get(struct record *record, struct snapshot *snapshot)
{
    snapshot->buffered_bytes = (size_t)record_get_number(record, SIZE_MAX);
    for (uint64_t left = record_get_number(record, INT32_MAX); left > 0 && !record->failed;
         left--) {
        struct process_row row = {.pid = (pid_t)record_get_number(record, INT32_MAX)};
        row.channels = (size_t)record_get_number(record, INT32_MAX);
        row.complete = record_get_number(record, 1);
        snapshot_add_process(snapshot, row);
    }
    while (record_has_more(record))
        get_service(record, snapshot);
}
