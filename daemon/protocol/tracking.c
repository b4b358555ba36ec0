#include "protocol/tracking.h"

#include <errno.h>
#include <stdlib.h>
#include <string.h>

#include "protocol/http1.h"
#include "protocol/http2.h"
#include "protocol/postgresql.h"
#include "protocol/redis.h"
#include "protocol/tracker_state.h"
#include "protocol/websocket.h"

/* By enum protocol; and then those that are reached only by a change of protocol. */
static const struct tracker *const trackers[] = {
    NULL, &http1_tracker, &redis_tracker, &postgresql_tracker, &http2_tracker, &websocket_tracker};

static int set_tracker(struct tracking *tracking, const struct tracker *tracker)
{
    if (tracker && !(tracking->state = calloc(1, tracker->state_size)))
        return -ENOMEM;
    tracking->tracker = tracker;
    return 0;
}

int tracking_start(struct tracking *tracking, enum protocol protocol)
{
    return set_tracker(tracking, trackers[protocol]);
}

void tracking_stop(struct tracking *tracking, struct tracker_context *context)
{
    const struct tracker *tracker = tracking->tracker;
    if (tracker && tracker->open_requests && context)
        for (size_t left = tracker->open_requests(tracking->state); left > 0; left--)
            context->on_request(context, REQUEST_UNANSWERED, 0);
    if (tracker)
        explicit_bzero(tracking->state, tracker->state_size); /* It may hold a password. */
    free(tracking->state);
    tracking->state = NULL;
    tracking->tracker = NULL;
}

/* ---- Feeding ---- */

/* One call of tracking_feed(). Nothing is copied to `out` until the first change to the bytes. */
struct feeding {
    struct bytes input;
    struct buffer *out;
    struct fed fed;
};

static void begin_rewriting(struct feeding *feeding)
{
    if (!feeding->fed.rewritten)
        buffer_append(feeding->out, feeding->input.data, feeding->fed.size);
    feeding->fed.rewritten = true;
}

static void pass(struct feeding *feeding, size_t size)
{
    if (feeding->fed.rewritten)
        buffer_append(feeding->out, feeding->input.data + feeding->fed.size, size);
    feeding->fed.size += size;
}

/* Returns whether the tracker had anything to insert. */
static bool insert(struct feeding *feeding, struct tracker_context *context)
{
    if (context->insert.size == 0)
        return false;
    begin_rewriting(feeding);
    buffer_append(feeding->out, context->insert.data, context->insert.size);
    context->insert.size = 0;
    return true;
}

static void say_goodbyes(struct tracking *tracking, enum direction direction,
                         struct feeding *feeding, struct tracker_context *context)
{
    if (!tracking->tracker->goodbye)
        return;
    do {
        tracking->tracker->goodbye(tracking->state, direction, context);
    } while (insert(feeding, context));
}

/* With no memory for the next tracker, the connection goes on without one. */
static void change_tracker(struct tracking *tracking, struct tracker_context *context)
{
    const struct tracker *next = context->next;
    context->next = NULL;
    tracking_stop(tracking, context);
    if (set_tracker(tracking, next) == 0 && next->start)
        next->start(tracking->state, context->next_start, context);
}

static void take_step(struct tracking *tracking, struct step step, struct feeding *feeding,
                      struct tracker_context *context)
{
    switch (step.action) {
    case STEP_PASS:
        pass(feeding, step.size);
        break;
    case STEP_DROP:
        begin_rewriting(feeding);
        feeding->fed.size += step.size;
        break;
    case STEP_WAIT:
    case STEP_REFUSE:
        feeding->fed.rest = step.action;
        break;
    case STEP_GIVE_UP:
        tracking_stop(tracking, context);
        break;
    }
    insert(feeding, context);
    if (context->next)
        change_tracker(tracking, context);
}

struct fed tracking_feed(struct tracking *tracking, enum direction direction, struct bytes bytes,
                         struct buffer *out, struct tracker_context *context)
{
    struct feeding feeding = {.input = bytes, .out = out, .fed.rest = STEP_PASS};
    struct fed *fed = &feeding.fed;
    bool draining = context->stage != DRAIN_NONE;
    while (tracking->tracker) {
        if (draining)
            say_goodbyes(tracking, direction, &feeding, context);
        if (fed->size == bytes.size || fed->rest != STEP_PASS)
            break;
        struct bytes rest = {bytes.data + fed->size, bytes.size - fed->size};
        struct step step = draining && tracking_is_over(tracking, context->stage)
                               ? step_stop(STEP_REFUSE)
                               : tracking->tracker->feed(tracking->state, direction, rest, context);
        take_step(tracking, step, &feeding, context);
    }
    if (!tracking->tracker)
        pass(&feeding, bytes.size - fed->size);
    if (fed->size > 0)
        last_speaker_note(&tracking->last_speaker, direction);
    return *fed;
}

size_t tracking_skippable_bytes(const struct tracking *tracking, enum direction direction)
{
    const struct tracker *tracker = tracking->tracker;
    return tracker ? tracker->skippable_bytes(tracking->state, direction) : SIZE_MAX;
}

void tracking_skip(struct tracking *tracking, enum direction direction, size_t size,
                   struct tracker_context *context)
{
    last_speaker_note(&tracking->last_speaker, direction);
    if (tracking->tracker &&
        tracking->tracker->skip(tracking->state, direction, size, context).action == STEP_GIVE_UP)
        tracking_stop(tracking, context);
}

void tracking_on_upstream_end(struct tracking *tracking, struct tracker_context *context)
{
    if (tracking->tracker && tracking->tracker->on_upstream_end)
        tracking->tracker->on_upstream_end(tracking->state, context);
}

/* ---- Questions ---- */

enum exchange tracking_exchange(const struct tracking *tracking)
{
    return tracking->tracker ? tracking->tracker->exchange(tracking->state)
                             : last_speaker_exchange(&tracking->last_speaker);
}

bool tracking_can_detach(const struct tracking *tracking)
{
    const struct tracker *tracker = tracking->tracker;
    return tracker && tracker->can_detach && tracker->can_detach(tracking->state);
}

bool tracking_may_owe_reply(const struct tracking *tracking)
{
    const struct tracker *tracker = tracking->tracker;
    return tracker && tracker->may_owe_reply && tracker->may_owe_reply(tracking->state);
}

bool tracking_is_over(const struct tracking *tracking, enum drain_stage stage)
{
    if (!tracking->tracker || stage == DRAIN_NONE)
        return false;
    switch (tracking_exchange(tracking)) {
    case EXCHANGE_OVER:
        return true;
    case EXCHANGE_ANSWERED:
    case EXCHANGE_EVENTS:
    case EXCHANGE_UNFRAMED_EVENTS:
        return stage >= DRAIN_LAST_CALL;
    default:
        return stage == DRAIN_CLOSING;
    }
}

/* ---- Handing over ---- */

void tracking_save(const struct tracking *tracking, struct buffer *fields)
{
    field_put_number(fields, TAG_CLIENT_SPOKE_LAST, tracking->last_speaker.client_spoke_last);
    field_put_number(fields, TAG_ANSWERED, tracking->last_speaker.answered);
    if (!tracking->tracker)
        return;
    field_put_text(fields, TAG_TRACKER_NAME, tracking->tracker->name);
    size_t begun = field_begin(fields, TAG_TRACKER_STATE);
    tracker_state_put(tracking->tracker, tracking->state, fields);
    field_end(fields, begun);
}

static const struct tracker *find_tracker(struct bytes name)
{
    for (size_t i = PROTOCOL_NONE + 1; i < COUNT_OF(trackers); i++)
        if (strlen(trackers[i]->name) == name.size &&
            memcmp(trackers[i]->name, name.data, name.size) == 0)
            return trackers[i];
    return NULL;
}

/* State that this version cannot use, as from a later one, costs the tracker and nothing more. */
int tracking_restore(struct tracking *tracking, struct record fields)
{
    tracking->last_speaker.client_spoke_last = field_get_number(&fields, TAG_CLIENT_SPOKE_LAST, 1);
    tracking->last_speaker.answered = field_get_number(&fields, TAG_ANSWERED, 1);
    const struct tracker *tracker = find_tracker(field_get_bytes(&fields, TAG_TRACKER_NAME));
    struct record saved = {.rest = field_get_bytes(&fields, TAG_TRACKER_STATE)};
    if (fields.failed)
        return -EBADMSG;
    if (tracker && set_tracker(tracking, tracker) == 0 &&
        !tracker_state_get(tracker, tracking->state, saved))
        tracking_stop(tracking, NULL);
    return 0;
}
