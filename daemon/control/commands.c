#include "control/commands.h"

#include <stdlib.h>
#include <sysexits.h>

#include "channel/overview.h"
#include "control/channel_commands.h"
#include "control/drain_wait.h"
#include "control/resume_wait.h"
#include "control/views.h"
#include "handover/predecessor.h"
#include "lifecycle/admin_op.h"
#include "lifecycle/registry.h"
#include "lifecycle/reload.h"
#include "lifecycle/report.h"
#include "lifecycle/upgrade.h"
#include "process/process.h"
#include "service/stats.h"

enum {
    PROGRESS_INTERVAL_MS = 200,
    TIMEOUT_MS = 1000, /* For the previous process. */
};

static void show_status(const struct request *request, struct reply *reply)
{
    struct stop stop = stop_get();
    uint64_t now_ms = clock_now_ms();
    const char *state = !stop.cause ? "serving" : now_ms < stop.start_ms ? "delaying" : "draining";
    struct view_process view = {state, now_ms - process.started_ms, workers.group.count};
    struct snapshot snapshot = {0};
    predecessor_ask(NULL, TIMEOUT_MS);
    overview_take(&snapshot);
    view_status(&reply->out, request->json, &view, &snapshot);
    snapshot_free(&snapshot);
}

/* A service that a reload has removed is draining already, so this only waits for it. */
static int await_removed_service(const struct request *request, struct reply *reply)
{
    struct request whole = *request;
    whole.upstream = NULL;
    return request->wait ? drain_wait(&whole, (struct baseline){0}, reply) : EXIT_SUCCESS;
}

static int set_drained(const struct request *request, struct reply *reply)
{
    bool drains = request->command == COMMAND_DRAIN;
    struct baseline baseline;
    int result = admin_op_begin("a command", CLOCK_NEVER);
    if (result == 0 && drains && !services_find(request->service) &&
        stats_has_name(request->service)) {
        admin_op_end();
        return await_removed_service(request, reply);
    }
    if (result == -ESHUTDOWN && stop_get().handed_over)
        return control_refer_to_successor(reply);
    if (result == -ESHUTDOWN && !drains && request->upstream)
        result = 0; /* Held clients may be waiting for that upstream. */
    if (result < 0)
        buffer_printf(&reply->err, "lulld is stopping\n");
    else if (drains && (result = baseline_take(request->service, request->upstream, &baseline)) < 0)
        reply->err.failed = true;
    else if (drains)
        result =
            registry_drain(request->service, request->upstream, request->timeout_ms, &reply->err);
    else
        result = registry_resume(request->service, request->upstream, &reply->err);
    admin_op_end();
    if (result < 0)
        return EXIT_FAILURE;
    workers_catch_up(clock_now_ms() + WORKERS_CATCH_UP_MS); /* Open channels follow it too. */
    if (!drains && !request->upstream)
        resume_warn_of_drained(request, reply);
    if (!request->wait)
        return EXIT_SUCCESS;
    control_send_warnings(reply);
    return drains ? drain_wait(request, baseline, reply) : resume_wait(request, reply);
}

static int stop_and_report(const struct request *request, struct reply *reply)
{
    bool first = stop_request_within("lullctl", request->quiet_period_ms, request->timeout_ms);
    if (!first && stop_get().handed_over)
        return control_refer_to_successor(reply);
    if (!first && (request->quiet_period_ms >= 0 || request->timeout_ms >= 0))
        buffer_printf(&reply->err, "a stop had begun already, and kept its own times\n");

    const struct report *report;
    while (!(report = report_wait(clock_now_ms() + PROGRESS_INTERVAL_MS))) {
        char text[REPORT_PROGRESS_SIZE];
        struct stop stop = stop_get();
        if (!control_send_progress(reply, report_progress(&stop, text)))
            return EXIT_FAILURE;
    }
    buffer_printf(&reply->out, "%s\n", request->json ? report->json : report->line);
    reply->until_exit = true;
    return report->status;
}

int commands_run(const struct request *request, struct reply *reply)
{
    int result = 0;
    switch (request->command) {
    case COMMAND_STATUS:
        show_status(request, reply);
        break;
    case COMMAND_CHANNELS:
        return channel_commands_show(request, reply);
    case COMMAND_KILL:
        return channel_commands_kill(request, reply);
    case COMMAND_RELOAD:
        result = reload_run(&reply->err);
        if (result == -ESHUTDOWN && stop_get().handed_over)
            return control_refer_to_successor(reply);
        break;
    case COMMAND_UPGRADE:
        result = upgrade_run(request->json, &reply->out, &reply->err);
        break;
    case COMMAND_DRAIN:
    case COMMAND_RESUME:
        return set_drained(request, reply);
    case COMMAND_STOP:
        return stop_and_report(request, reply);
    }
    return result < 0 ? EXIT_FAILURE : result > 0 ? EX_TEMPFAIL : EXIT_SUCCESS;
}
