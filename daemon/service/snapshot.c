#include "service/snapshot.h"

#include <stdlib.h>
#include <string.h>
#include <sys/param.h>

#include "base/field.h"

const char *const health_names[HEALTHS] = {"unknown", "up", "down"};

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
        found->held += row->held;
    } else if ((rows = grow(snapshot, snapshot->services, snapshot->service_count, sizeof *rows))) {
        snapshot->services = rows;
        found = &rows[snapshot->service_count++];
        *found = *row;
        found->upstreams = NULL;
        found->upstream_count = 0;
        found->more_addresses = NULL;
        found->more_address_count = 0;
    }
    return found;
}

void snapshot_add_upstream(struct snapshot *snapshot, struct service_row *service,
                           const struct upstream_row *row)
{
    struct upstream_row *found = snapshot_find_upstream(service, row->text), *rows;
    if (found) {
        found->channels += row->channels;
        found->potential_channels += row->potential_channels;
    } else if ((rows = grow(snapshot, service->upstreams, service->upstream_count, sizeof *rows))) {
        service->upstreams = rows;
        rows[service->upstream_count++] = *row;
    }
}

void snapshot_add_address(struct snapshot *snapshot, struct service_row *service,
                          const struct target *address)
{
    char(*texts)[TARGET_TEXT_SIZE] =
        grow(snapshot, service->more_addresses, service->more_address_count, sizeof *texts);
    if (texts) {
        service->more_addresses = texts;
        memcpy(texts[service->more_address_count++], address->text, sizeof *texts);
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
    for (size_t i = 0; i < snapshot->service_count; i++) {
        free(snapshot->services[i].upstreams);
        free(snapshot->services[i].more_addresses);
    }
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
    return upstream ? MAX(upstream->channels, upstream->potential_channels) : 0;
}

size_t snapshot_upstream_users(const struct snapshot *snapshot, const char *name,
                               const char *upstream)
{
    const struct service_row *service = snapshot_find_service(snapshot, name);
    return service ? users_of(service, upstream) : 0;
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

/* ---- Fields ---- */

/* Part of the hand-over format. */
enum snapshot_tag {
    TAG_BUFFERED_BYTES = 1,
    TAG_PROCESS_ROW,
    TAG_SERVICE_ROW,
    TAG_UPSTREAM_ROW,
    TAG_PID,
    TAG_CHANNELS,
    TAG_COMPLETE,
    TAG_NAME,
    TAG_HANDLER,
    TAG_LISTEN,
    TAG_BACKGROUND,
    TAG_HELD,
    TAG_POTENTIAL_CHANNELS,
};

static void put_service(struct buffer *out, const struct service_row *service)
{
    size_t begun = field_begin(out, TAG_SERVICE_ROW);
    field_put_text(out, TAG_NAME, service->name);
    field_put_text(out, TAG_HANDLER, service->handler);
    field_put_text(out, TAG_LISTEN, service->listen);
    field_put_number(out, TAG_BACKGROUND, service->background);
    field_put_number(out, TAG_CHANNELS, service->channels);
    field_put_number(out, TAG_HELD, service->held);
    for (size_t i = 0; i < service->upstream_count; i++) {
        const struct upstream_row *row = &service->upstreams[i];
        if (row->channels > 0 || row->potential_channels > 0) {
            size_t upstream = field_begin(out, TAG_UPSTREAM_ROW);
            field_put_text(out, TAG_NAME, row->text);
            field_put_number(out, TAG_CHANNELS, row->channels);
            field_put_number(out, TAG_POTENTIAL_CHANNELS, row->potential_channels);
            field_end(out, upstream);
        }
    }
    field_end(out, begun);
}

static void get_service(struct record *fields, struct snapshot *snapshot)
{
    struct service_row row = {.listed = false};
    field_get_text(fields, TAG_NAME, row.name, sizeof row.name);
    field_get_text(fields, TAG_HANDLER, row.handler, sizeof row.handler);
    field_get_text(fields, TAG_LISTEN, row.listen, sizeof row.listen);
    row.background = field_get_number(fields, TAG_BACKGROUND, 1);
    row.channels = (size_t)field_get_number(fields, TAG_CHANNELS, INT32_MAX);
    row.held = (size_t)field_get_number(fields, TAG_HELD, INT32_MAX);
    struct service_row *service = snapshot_add_service(snapshot, &row);
    for (struct record each; service && field_next(fields, TAG_UPSTREAM_ROW, &each);) {
        struct upstream_row upstream = {.listed = false};
        field_get_text(&each, TAG_NAME, upstream.text, sizeof upstream.text);
        upstream.channels = (size_t)field_get_number(&each, TAG_CHANNELS, INT32_MAX);
        upstream.potential_channels =
            (size_t)field_get_number(&each, TAG_POTENTIAL_CHANNELS, INT32_MAX);
        snapshot_add_upstream(snapshot, service, &upstream);
        fields->failed |= each.failed;
    }
}

void snapshot_put(struct buffer *out, const struct snapshot *snapshot)
{
    field_put_number(out, TAG_BUFFERED_BYTES, snapshot->buffered_bytes);
    for (size_t i = 0; i < snapshot->process_count; i++) {
        size_t begun = field_begin(out, TAG_PROCESS_ROW);
        field_put_number(out, TAG_PID, (uint64_t)snapshot->processes[i].pid);
        field_put_number(out, TAG_CHANNELS, snapshot->processes[i].channels);
        field_put_number(out, TAG_COMPLETE, snapshot->processes[i].complete);
        field_end(out, begun);
    }
    for (size_t i = 0; i < snapshot->service_count; i++)
        if (snapshot->services[i].channels > 0)
            put_service(out, &snapshot->services[i]);
    out->failed |= snapshot->failed;
}

void snapshot_get(struct record *fields, struct snapshot *snapshot)
{
    snapshot->buffered_bytes = (size_t)field_get_number(fields, TAG_BUFFERED_BYTES, SIZE_MAX);
    for (struct record rest = *fields, each; field_next(&rest, TAG_PROCESS_ROW, &each);) {
        struct process_row row = {.pid = (pid_t)field_get_number(&each, TAG_PID, INT32_MAX)};
        row.channels = (size_t)field_get_number(&each, TAG_CHANNELS, INT32_MAX);
        row.complete = field_get_number(&each, TAG_COMPLETE, 1);
        snapshot_add_process(snapshot, row);
        fields->failed |= each.failed;
    }
    for (struct record each; field_next(fields, TAG_SERVICE_ROW, &each);) {
        get_service(&each, snapshot);
        fields->failed |= each.failed;
    }
}
