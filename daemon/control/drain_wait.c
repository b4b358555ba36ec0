#include "control/drain_wait.h"

#include <inttypes.h>
#include <poll.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sysexits.h>

#include "channel/overview.h"
#include "service/stats.h"

enum { POLL_MS = 25, POLLS_FOR_PROGRESS = 8 };

struct progress {
    size_t channels;
    size_t unlisted; /* Those among them that belong to services which have left the config. */
    bool finished, resumed;
};

static struct progress measure(const struct request *request)
{
    struct snapshot snapshot = {0};
    overview_take(&snapshot);
    struct progress progress = {
        .finished = snapshot_is_unused(&snapshot, request->service, request->upstream)};
    const struct service_row *service = snapshot_find_service(&snapshot, request->service);
    if (service && !request->upstream) {
        progress.channels = service->channels;
        progress.resumed = service->listed && !service->drained;
    } else if (request->upstream) {
        const struct upstream_row *upstream =
            service && service->listed ? snapshot_find_upstream(service, request->upstream) : NULL;
        progress.unlisted = snapshot_unlisted_users(&snapshot, request->upstream);
        progress.channels =
            progress.unlisted +
            (upstream ? snapshot_upstream_users(&snapshot, request->service, request->upstream)
                      : 0);
        progress.resumed = upstream && upstream->listed && !upstream->drained;
    }
    snapshot_free(&snapshot);
    return progress;
}

static bool show_progress(const struct progress *progress, struct reply *reply)
{
    char text[64];
    snprintf(text, sizeof text, "Draining: %zu connection%s left", progress->channels,
             progress->channels == 1 ? "" : "s");
    return control_send_progress(reply, text);
}

static void put_result(const struct request *request, uint64_t cut, uint64_t guessed,
                       struct reply *reply)
{
    if (request->json)
        buffer_printf(&reply->out,
                      "{\"channels_cut\":%" PRIu64 ",\"closed_on_guess\":%" PRIu64 "}\n", cut,
                      guessed);
    else
        buffer_printf(&reply->out,
                      "drained service=%s%s%s channels_cut=%" PRIu64 " closed_on_guess=%" PRIu64
                      "\n",
                      request->service, request->upstream ? " upstream=" : "",
                      request->upstream ? request->upstream : "", cut, guessed);
    if (guessed > 0)
        buffer_printf(&reply->err,
                      "connections were closed on a guess: if their work had only paused, it is "
                      "lost. See silence and last_call in lulld.conf(5)\n");
}

/* A drain concerns one service, so it is no safe moment to stop an upstream that others share. */
static void warn_of_other_users(const struct request *request, struct reply *reply)
{
    struct snapshot snapshot = {0};
    overview_take(&snapshot);
    for (size_t i = 0; i < snapshot.service_count; i++) {
        const struct service_row *service = &snapshot.services[i];
        const struct upstream_row *upstream = snapshot_find_upstream(service, request->upstream);
        if (upstream && strcmp(service->name, request->service) != 0 &&
            (upstream->channels > 0 ||
             (upstream->listed && !upstream->drained && !service->drained)))
            buffer_printf(&reply->err, "the service %s still uses %s\n", service->name,
                          request->upstream);
    }
    snapshot_free(&snapshot);
}

int drain_wait(const struct request *request, struct baseline baseline, struct reply *reply)
{
    struct progress progress;
    for (unsigned polls = 0; !(progress = measure(request)).finished && !progress.resumed;
         polls++) {
        baseline.is_shared |= progress.unlisted > 0;
        if (polls % POLLS_FOR_PROGRESS == 0 && !show_progress(&progress, reply))
            return EXIT_FAILURE;
        poll(NULL, 0, POLL_MS);
    }
    if (progress.resumed) {
        buffer_printf(&reply->err, "it was resumed before it had drained\n");
        return EXIT_FAILURE;
    }

    /* The channels of services that have left the config are counted under other names. */
    struct totals now = baseline.is_shared ? stats_of_process() : stats_of_name(request->service);
    const struct totals *before = baseline.is_shared ? &baseline.process : &baseline.service;
    uint64_t cut = now.values[COUNTER_CUT] - before->values[COUNTER_CUT];
    put_result(request, cut,
               now.values[COUNTER_CLOSED_ON_GUESS] - before->values[COUNTER_CLOSED_ON_GUESS],
               reply);
    if (request->upstream)
        warn_of_other_users(request, reply);
    return cut > 0 ? EX_TEMPFAIL : EXIT_SUCCESS;
}
