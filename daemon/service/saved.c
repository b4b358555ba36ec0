#include "service/saved.h"

#include <string.h>

struct saved_service {
    char name[SERVICE_NAME_SIZE];
    bool drained;
    struct bytes handler;
};

void saved_services_put(struct buffer *saved)
{
    SERVICES_EACH (service) {
        if (service->stage != SERVICE_LISTED)
            continue;
        size_t record = field_begin(saved, TAG_SERVICE);
        field_put_text(saved, TAG_SERVICE_NAME, service->name);
        field_put_number(saved, TAG_SERVICE_DRAINED, service_is_drained(service));
        if (service->ops->save) {
            size_t handler = field_begin(saved, TAG_SERVICE_HANDLER);
            service->ops->save(service, saved);
            field_end(saved, handler);
        }
        field_end(saved, record);
    }
}

static bool next_service(struct record *fields, struct saved_service *service)
{
    struct record record;
    if (!field_next(fields, TAG_SERVICE, &record))
        return false;
    field_get_text(&record, TAG_SERVICE_NAME, service->name, sizeof service->name);
    service->drained = field_get_number(&record, TAG_SERVICE_DRAINED, 1);
    service->handler = field_get_bytes(&record, TAG_SERVICE_HANDLER);
    fields->failed |= record.failed;
    return !fields->failed;
}

bool saved_services_are_valid(const struct buffer *saved)
{
    struct record fields = record_of(saved);
    for (struct saved_service each; next_service(&fields, &each);)
        continue;
    return !fields.failed;
}

bool saved_service_is_drained(const struct buffer *saved, const char *name)
{
    struct record fields = record_of(saved);
    for (struct saved_service each; next_service(&fields, &each);)
        if (each.drained && strcmp(each.name, name) == 0)
            return true;
    return false;
}

void saved_service_restore(const struct buffer *saved, struct service *service,
                           struct drain_params drain)
{
    struct record fields = record_of(saved);
    for (struct saved_service each; next_service(&fields, &each);) {
        if (strcmp(each.name, service->name) != 0)
            continue;
        if (each.drained)
            service_set_drain(service, drain);
        if (service->ops->restore)
            service->ops->restore(service, (struct record){.rest = each.handler}, &drain);
    }
}
