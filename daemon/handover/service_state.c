#include "handover/service_state.h"

#include <errno.h>
#include <string.h>

#include "base/log.h"
#include "handover/format.h"

int service_state_put(struct service *service, struct buffer *out)
{
    char signature[SERVICE_SIGNATURE_SIZE];
    struct buffer state = {0};
    int result = service->ops->save_state(service, &state);
    field_put_text(out, TAG_STATE_SERVICE, service->name);
    field_put_text(out, TAG_STATE_SIGNATURE, service->ops->signature(service->origin, signature));
    if (result == 0)
        field_put_bytes(out, TAG_STATE, buffer_bytes(&state));
    buffer_free(&state);
    return result == 0 && out->failed ? -ENOMEM : result;
}

void service_state_expect(void)
{
    SERVICES_EACH (service)
        if (service_keeps_state(service))
            service_set_pause(service, PAUSE_ALL);
}

int service_state_get(struct record fields)
{
    char name[SERVICE_NAME_SIZE], signature[SERVICE_SIGNATURE_SIZE];
    field_get_text(&fields, TAG_STATE_SERVICE, name, sizeof name);
    if (!*name)
        return 0;
    field_get_text(&fields, TAG_STATE_SIGNATURE, signature, sizeof signature);
    struct bytes state = field_get_bytes(&fields, TAG_STATE);

    struct service *service = services_find(name);
    bool fits = !fields.failed && service && service_keeps_state(service) &&
                service_has_signature(service, signature);
    int result = fits ? service->ops->restore_state(service, state) : -ENOENT;
    if (result == 0)
        return 0;
    log_error("%s: its state could not be restored: %s", name,
              fits ? strerror(-result) : "no service can take it");
    if (service)
        service->lost_state = true;
    return -ENOTRECOVERABLE;
}

void service_state_settle(bool is_ours)
{
    SERVICES_EACH (service)
        if (service->pause == PAUSE_ALL)
            service_set_pause(service, is_ours ? PAUSE_NONE : PAUSE_FOR_GOOD);
}
