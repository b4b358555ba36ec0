/*
 * What outlasts a service when a reload or a new process replaces it: whether it is drained, and
 * its handler's own state. There is a record for each service, in the fields of base/field.h. For
 * the thread that may change services.
 */
#pragma once

#include "base/field.h"
#include "service/service.h"

enum saved_service_tag {
    TAG_SERVICE = 0x0101 | FIELD_MUST_UNDERSTAND | FIELD_NESTED,
    /* Inside that. */
    TAG_SERVICE_NAME = 0x0102 | FIELD_MUST_UNDERSTAND,
    TAG_SERVICE_DRAINED = 0x0103 | FIELD_MUST_UNDERSTAND,
    TAG_SERVICE_HANDLER = 0x0104 | FIELD_MUST_UNDERSTAND | FIELD_NESTED,
};

/* Appends the record of each listed service. */
void saved_services_put(struct buffer *saved);
bool saved_services_are_valid(const struct buffer *saved);

bool saved_service_is_drained(const struct buffer *saved, const char *name);
/* Gives a new service what was saved under its name. Whatever was drained drains by `drain`. */
void saved_service_restore(const struct buffer *saved, struct service *service,
                           struct drain_params drain);
