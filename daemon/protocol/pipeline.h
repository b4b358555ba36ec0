/*
 * The requests that wait for their replies, in a protocol that answers in order. Pure functions.
 *
 * Each has a kind, by which its tracker knows what reply to expect. Neighbours of one kind share an
 * entry, so only the changes of kind are bounded. In a long pipeline they also share a start time,
 * which overstates the duration of the later ones.
 */
#pragma once

#include "protocol/tracker.h"

/* The second bounds the time that it takes to report every request as unanswered. */
enum { PIPELINE_RUNS_MAX = 32, PIPELINE_RUN_REQUESTS_MAX = 1 << 20 };

/* All zeroes when it is empty. */
struct pipeline {
    uint8_t run_count;
    struct pipeline_run {
        uint32_t kind, requests, begun_ms;
    } runs[PIPELINE_RUNS_MAX]; /* Oldest first. */
};

/* NOLINTBEGIN(bugprone-macro-parentheses): `pipeline` is part of a designator. */
#define PIPELINE_FIELDS(type, pipeline)                                                            \
    STATE_FIELD(type, pipeline.run_count, PIPELINE_RUNS_MAX),                                      \
        STATE_EACH(type, pipeline.runs, .kind, UINT32_MAX),                                        \
        STATE_EACH(type, pipeline.runs, .requests, PIPELINE_RUN_REQUESTS_MAX),                     \
        STATE_EACH(type, pipeline.runs, .begun_ms, UINT32_MAX)
/* NOLINTEND(bugprone-macro-parentheses) */

/* Adds a request, and reports it as begun. Returns false if there is no room. */
bool pipeline_push(struct pipeline *pipeline, uint32_t kind, struct tracker_context *context);
/* Takes out the oldest, if there is one, and reports how it ended. */
void pipeline_pop(struct pipeline *pipeline, enum request_event event,
                  struct tracker_context *context);
size_t pipeline_length(const struct pipeline *pipeline);

static inline bool pipeline_is_empty(const struct pipeline *pipeline)
{
    return pipeline->run_count == 0;
}

static inline bool pipeline_has_one(const struct pipeline *pipeline)
{
    return pipeline->run_count == 1 && pipeline->runs[0].requests == 1;
}

/* The oldest request's kind; 0 if there is none. */
static inline uint32_t pipeline_first_kind(const struct pipeline *pipeline)
{
    return pipeline->runs[0].kind;
}
