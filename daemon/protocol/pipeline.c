#include "protocol/pipeline.h"

#include <string.h>

/* Half of the entries are kept for changes of kind. */
static bool may_join_last(const struct pipeline *pipeline, uint32_t kind, uint32_t now_ms)
{
    if (pipeline_is_empty(pipeline))
        return false;
    const struct pipeline_run *last = &pipeline->runs[pipeline->run_count - 1];
    return last->kind == kind && last->requests < PIPELINE_RUN_REQUESTS_MAX &&
           (last->begun_ms == now_ms || pipeline->run_count >= PIPELINE_RUNS_MAX / 2);
}

bool pipeline_push(struct pipeline *pipeline, uint32_t kind, struct tracker_context *context)
{
    if (may_join_last(pipeline, kind, context->now_ms))
        pipeline->runs[pipeline->run_count - 1].requests++;
    else if (pipeline->run_count < PIPELINE_RUNS_MAX)
        pipeline->runs[pipeline->run_count++] = (struct pipeline_run){kind, 1, context->now_ms};
    else
        return false;
    context->on_request(context, REQUEST_BEGUN, 0);
    return true;
}

void pipeline_pop(struct pipeline *pipeline, enum request_event event,
                  struct tracker_context *context)
{
    if (pipeline_is_empty(pipeline))
        return;
    struct pipeline_run *first = &pipeline->runs[0];
    context->on_request(context, event, context->now_ms - first->begun_ms);
    if (first->requests > 1) {
        first->requests--;
        return;
    }
    memmove(first, first + 1, --pipeline->run_count * sizeof *first);
    pipeline->runs[pipeline->run_count] = (struct pipeline_run){0};
}

size_t pipeline_length(const struct pipeline *pipeline)
{
    size_t length = 0;
    for (size_t i = 0; i < pipeline->run_count; i++)
        length += pipeline->runs[i].requests;
    return length;
}
