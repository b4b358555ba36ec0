#include "handover/process_state.h"

#include <errno.h>
#include <unistd.h>

#include "handover/export.h"
#include "service/module_counters.h"
#include "service/saved.h"
#include "service/stats.h"
#include "tls/tickets.h"

/* ---- Listeners ---- */

void process_state_put_listener(struct batch *batch, const struct listener *listener)
{
    size_t begun = field_begin(&batch->records, TAG_LISTENER);
    field_put_number(&batch->records, TAG_ACTIVATED, listener->activated);
    field_put_text(&batch->records, TAG_NAME, listener->name);
    field_end(&batch->records, begun);
    batch->fds[batch->fd_count++] = listener->watch.fd;
}

int process_state_get_listeners(struct batch *batch, struct list *inherited)
{
    struct record fields = record_of(&batch->records);
    size_t used = 0;
    for (struct record listener; field_next(&fields, TAG_LISTENER, &listener);) {
        char name[SERVICE_NAME_SIZE];
        bool activated = field_get_number(&listener, TAG_ACTIVATED, 1);
        field_get_text(&listener, TAG_NAME, name, sizeof name);
        if (listener.failed || used == batch->fd_count)
            return -EBADMSG;
        int result = listeners_add(inherited, batch->fds[used], activated ? name : NULL);
        batch->fds[used++] = -1;
        if (result == -ENOTCONN) /* The other process has closed it for every copy. */
            return -ECANCELED;
        if (result < 0)
            return result == -ENOMEM ? result : -EBADMSG;
    }
    return fields.failed || used < batch->fd_count ? -EBADMSG : 0;
}

/* ---- Services ---- */

void process_state_put(struct buffer *out)
{
    field_put_number(out, TAG_PID, (uint64_t)getpid());
    saved_services_put(out);
    tls_tickets_save(out);
}

int process_state_get(const struct buffer *records, pid_t *pid, struct buffer *saved_services)
{
    struct record fields = record_of(records);
    pid_t sender = (pid_t)field_get_number(&fields, TAG_PID, INT32_MAX);
    if (fields.failed || !saved_services_are_valid(records))
        return -EBADMSG;
    *pid = sender;
    tls_tickets_restore(fields);
    saved_services->secret = true;
    return buffer_append(saved_services, buffer_data(records), buffer_size(records));
}

/* ---- The offer ---- */

void process_state_put_offer(struct buffer *out, struct list *listeners,
                             const struct config *config)
{
    size_t begun = field_begin(out, TAG_KEPT_LISTENERS);
    LIST_EACH (at, listeners)
        record_put_number(out, listener_of(at)->id);
    field_end(out, begun);
    format_put_known_tags(out, &format_known_tags);

    for (size_t i = 0; i < config->service_count; i++) {
        const struct service_config *service = config->services[i];
        char signature[SERVICE_SIGNATURE_SIZE];
        field_put_text(out, TAG_LISTED_SERVICE, service->name);
        if (!service->handler->service_ops->signature(service, signature))
            continue;
        begun = field_begin(out, TAG_OFFERED_SERVICE);
        field_put_text(out, TAG_NAME, service->name);
        field_put_text(out, TAG_OFFERED_SIGNATURE, signature);
        field_put_number(out, TAG_OFFERED_STATE, service->handler->keeps_state);
        field_end(out, begun);
    }
}

static bool has_number(struct bytes numbers, uint64_t number)
{
    for (struct record record = {.rest = numbers}; record_has_more(&record);)
        if (record_get_number(&record, UINT64_MAX) == number)
            return true;
    return false;
}

static void mark_listed_services(struct record fields)
{
    for (struct record listed; field_next(&fields, TAG_LISTED_SERVICE, &listed);) {
        char name[SERVICE_NAME_SIZE];
        struct service *service =
            bytes_copy_text(listed.rest, name, sizeof name) ? services_find(name) : NULL;
        if (service)
            service->is_in_successor = true;
    }
}

static void mark_movable_services(struct record *fields)
{
    SERVICES_EACH (service)
        service->movable = service->is_in_successor = false;
    mark_listed_services(*fields);
    for (struct record offered; field_next(fields, TAG_OFFERED_SERVICE, &offered);) {
        char name[SERVICE_NAME_SIZE], signature[SERVICE_SIGNATURE_SIZE];
        field_get_text(&offered, TAG_NAME, name, sizeof name);
        field_get_text(&offered, TAG_OFFERED_SIGNATURE, signature, sizeof signature);
        bool takes_state = field_get_number(&offered, TAG_OFFERED_STATE, 1);
        fields->failed |= offered.failed;
        struct service *service = services_find(name);
        if (!service)
            continue;
        service->is_in_successor = true;
        service->movable = service_has_signature(service, signature) &&
                           (takes_state || !service_keeps_state(service));
    }
}

int process_state_get_offer(const struct buffer *records, struct list *listeners)
{
    struct record fields = record_of(records);
    struct bytes ids = field_get_bytes(&fields, TAG_KEPT_LISTENERS);
    struct bytes tags = field_get_bytes(&fields, TAG_KNOWN_TAGS);
    fields.failed |= ids.size % sizeof(uint64_t) != 0 || tags.size % sizeof(uint64_t) != 0;
    LIST_EACH (at, listeners)
        if (!has_number(ids, listener_of(at)->id))
            listener_free(listener_of(at));

    unsigned shared[KNOWN_TAGS_MAX];
    struct known_tags known = {.tags = shared};
    for (size_t i = 0; i < format_known_tags.count; i++)
        if (has_number(tags, format_known_tags.tags[i]))
            shared[known.count++] = format_known_tags.tags[i];
    export_set_known_tags(&known);

    mark_movable_services(&fields);
    return fields.failed ? -EBADMSG : 0;
}

/* ---- Counters ---- */

static void put_gains(const char *name, const struct totals *gains, void *out)
{
    size_t begun = field_begin(out, TAG_COUNTS);
    field_put_text(out, TAG_NAME, name);
    for (unsigned i = 0; i < COUNTERS; i++)
        field_put_number(out, TAG_FIRST_COUNTER + i, gains->values[i]);
    field_end(out, begun);
}

void process_state_put_counts(struct buffer *out)
{
    stats_visit_gains(put_gains, out);
    MODULE_COUNTERS_EACH (counter) {
        counter->visited = counter->value;
        if (counter->visited == counter->confirmed)
            continue;
        size_t begun = field_begin(out, TAG_MODULE_COUNT);
        field_put_text(out, TAG_NAME, counter->service);
        field_put_text(out, TAG_TEXT, counter->name);
        field_put_number(out, TAG_GAIN, counter->visited - counter->confirmed);
        field_end(out, begun);
    }
}

/* A counter that this process's module does not declare is left behind. */
static void get_module_counts(struct record fields)
{
    for (struct record count; field_next(&fields, TAG_MODULE_COUNT, &count);) {
        char service[SERVICE_NAME_SIZE], name[MODULE_COUNTER_NAME_SIZE];
        field_get_text(&count, TAG_NAME, service, sizeof service);
        field_get_text(&count, TAG_TEXT, name, sizeof name);
        struct module_counter *counter = module_counters_find(service, name);
        if (counter)
            counter->value += field_get_number(&count, TAG_GAIN, UINT64_MAX);
    }
}

int process_state_get_counts(const struct buffer *records)
{
    struct record fields = record_of(records);
    get_module_counts(fields);
    for (struct record counts; field_next(&fields, TAG_COUNTS, &counts);) {
        char name[SERVICE_NAME_SIZE];
        struct totals totals;
        field_get_text(&counts, TAG_NAME, name, sizeof name);
        for (unsigned i = 0; i < COUNTERS; i++)
            totals.values[i] = field_get_number(&counts, TAG_FIRST_COUNTER + i, UINT64_MAX);
        if (counts.failed)
            return -EBADMSG;
        stats_add(name, &totals);
    }
    return fields.failed ? -EBADMSG : 0;
}
