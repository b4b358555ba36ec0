/*
 * Following one proxied connection: this drives its tracker (tracker.h), replaces that when the
 * protocol changes, and falls back to last_speaker.h when there is none or it gives up. No I/O.
 */
#pragma once

#include "protocol/last_speaker.h"

/* In the order of the values of `protocol` in the config. */
enum protocol { PROTOCOL_NONE, PROTOCOL_HTTP, PROTOCOL_REDIS, PROTOCOL_POSTGRESQL };

/* Optional, since a process that skips them can still go by the last speaker. */
enum tracking_tag { TAG_TRACKER_NAME = 0x2003, TAG_TRACKER_STATE = 0x2004 };

/* All zeroes follows no protocol. */
struct tracking {
    const struct tracker *tracker; /* Or NULL. */
    void *state;
    struct last_speaker last_speaker;
};

/* Returns 0 or -ENOMEM. */
int tracking_start(struct tracking *tracking, enum protocol protocol);
/* Drops the tracker. Unless `context` is NULL, reports its open requests as unanswered. */
void tracking_stop(struct tracking *tracking, struct tracker_context *context);

struct fed {
    size_t size;           /* How many bytes were taken. */
    enum step_action rest; /* STEP_WAIT or STEP_REFUSE for those left; otherwise STEP_PASS. */
    bool rewritten;        /* What is to be relayed is in `out`, and is not simply those bytes. */
};

/* `bytes` may be empty, to let a goodbye be said. The caller checks `out->failed`. */
struct fed tracking_feed(struct tracking *tracking, enum direction direction, struct bytes bytes,
                         struct buffer *out, struct tracker_context *context);

/* As in struct tracker. */
size_t tracking_skippable_bytes(const struct tracking *tracking, enum direction direction);
void tracking_skip(struct tracking *tracking, enum direction direction, size_t size,
                   struct tracker_context *context);
void tracking_on_upstream_end(struct tracking *tracking, struct tracker_context *context);
enum exchange tracking_exchange(const struct tracking *tracking);
bool tracking_can_detach(const struct tracking *tracking);
bool tracking_may_owe_reply(const struct tracking *tracking);

/* Whether a tracker follows the connection, and the drain may close it here. No byte passes then.
 */
bool tracking_is_over(const struct tracking *tracking, enum drain_stage stage);

/* For a hand-over, as fields (base/field.h). Restoring returns 0 or -EBADMSG. */
void tracking_save(const struct tracking *tracking, struct buffer *fields);
int tracking_restore(struct tracking *tracking, struct record fields);
