#include "control/resume_wait.h"

#include <poll.h>
#include <stdlib.h>

#include "base/clock.h"
#include "base/quantity.h"
#include "channel/overview.h"
#include "lifecycle/stop.h"
#include "proxy/health.h"
#include "proxy/settings.h"

enum { POLL_MS = 25, POLLS_FOR_PROGRESS = 8, DEFAULT_TIMEOUT_MS = 60000 };

/* A reload may replace the service meanwhile. */
static bool is_ready(const struct request *request)
{
    struct service *service = services_find(request->service);
    if (!service || !service_enter(service))
        return false;
    bool ready =
        proxy_upstreams(service->origin).count > 0 &&
        health_ask(pool_of(service), request->upstream, clock_now_ms(), false) == READINESS_READY;
    service_leave(service);
    return ready;
}

int resume_wait(const struct request *request, struct reply *reply)
{
    int64_t timeout_ms = request->timeout_ms >= 0 ? request->timeout_ms : DEFAULT_TIMEOUT_MS;
    uint64_t deadline_ms = clock_now_ms() + (uint64_t)timeout_ms;
    for (unsigned polls = 0; !is_ready(request); polls++) {
        char timeout[QUANTITY_TEXT_SIZE];
        if (stop_get().handed_over)
            return control_refer_to_successor(reply);
        if (clock_now_ms() >= deadline_ms) {
            buffer_printf(&reply->err,
                          "%s did not pass its check within %s; lulld's log says why. "
                          "It stays resumed, and gets clients once it does\n",
                          request->upstream, quantity_format_duration(timeout_ms, timeout));
            return EXIT_FAILURE;
        }
        if (polls % POLLS_FOR_PROGRESS == 0 &&
            !control_send_progress(reply, "Waiting for it to pass its check"))
            return EXIT_FAILURE;
        poll(NULL, 0, POLL_MS);
    }
    return EXIT_SUCCESS;
}

void resume_warn_of_drained(const struct request *request, struct reply *reply)
{
    struct snapshot snapshot = {0};
    overview_take(&snapshot);
    const struct service_row *service = snapshot_find_service(&snapshot, request->service);
    for (size_t i = 0; service && i < service->upstream_count; i++)
        if (service->upstreams[i].listed && service->upstreams[i].drained)
            buffer_printf(&reply->err, "an upstream stays drained until `lullctl resume %s %s`\n",
                          service->name, service->upstreams[i].text);
    snapshot_free(&snapshot);
}
