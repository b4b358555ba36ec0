/*
 * The numbers of hand-over format 2, which docs/handover-format.md describes: its messages and its
 * tags. None may ever change its meaning. Handlers and services declare their own tags, and
 * format.c lists them all.
 */
#pragma once

#include "base/field.h"

enum { FORMAT_OLDEST = 1, FORMAT_NEWEST = 2 };

/* In the order of their use. "Old" and "new" say which process sends it. */
enum message {
    MESSAGE_HELLO = 1,     /* new: its pid, and the version that it has chosen */
    MESSAGE_LISTENERS,     /* old: some of its listeners */
    MESSAGE_PROCESS_STATE, /* old: its pid, and a record for each service */
    MESSAGE_OFFER,         /* new: the listeners that it keeps, and the channels that it can take */
    MESSAGE_REFUSED,       /* new, instead of any message before TAKEN: its exit status, and why */
    MESSAGE_CHANNELS,      /* old: some channels */
    MESSAGE_COUNTS,        /* old: counters; the first one follows the initial CHANNELS */
    MESSAGE_TAKEN,         /* new: the point of no return */
    MESSAGE_SERVING,       /* new: it serves the channels */
    MESSAGE_PROMOTED,      /* old: systemd has been told to follow the new process */
    MESSAGE_READY,         /* new: the pid file and the control socket are its own now */

    /* While the old process drains. Format 1 has none of these. */
    MESSAGE_ASK_STATE,    /* new: for a STATE */
    MESSAGE_ASK_CHANNELS, /* new: for a STATE that lists each channel too */
    MESSAGE_STATE,        /* old: what it still has open */
    MESSAGE_STOP,         /* new: the times of its own drain */
    MESSAGE_FINISHED,     /* old: what its drain lost besides channels */
    MESSAGE_LOG_LOST,     /* old: how many lines it could not log */
    MESSAGE_NOTIFY,       /* new: a notice to pass on to systemd */
    MESSAGE_REPORT,       /* new: its final report */
    MESSAGE_LAST = MESSAGE_REPORT,
};

/* Of the messages. */
enum message_tag {
    TAG_PID = 1,
    TAG_NAME,
    TAG_LISTENER,
    TAG_ACTIVATED,
    TAG_KEPT_LISTENERS,
    TAG_KNOWN_TAGS,
    TAG_OFFERED_SERVICE,
    TAG_OFFERED_SIGNATURE,
    TAG_CHANNEL,
    TAG_COUNTS,
    TAG_RELAYS,
    TAG_CHANNELS_CUT,
    TAG_ASKED_US,
    TAG_HAS_ROWS,
    TAG_ROWS,
    TAG_SNAPSHOT,
    TAG_START_MS,
    TAG_QUIET_PERIOD_MS,
    TAG_TIMEOUT_MS,
    TAG_STAYS,
    TAG_TASKS_DROPPED,
    TAG_STUCK,
    TAG_LOST_LINES,
    TAG_TEXT,
    TAG_STATUS,
    TAG_JSON,
    TAG_SPREAD_MS,
    TAG_OFFERED_STATE,
    TAG_LISTED_SERVICE,
    TAG_MODULE_COUNT,
    TAG_GAIN,
    TAG_KILL_ID,
    TAG_FIRST_COUNTER = 0x0100, /* Plus an enum counter. */
};

enum channel_tag {
    TAG_CHANNEL_SERVICE = 0x0201 | FIELD_MUST_UNDERSTAND,
    TAG_SIGNATURE = 0x0202 | FIELD_MUST_UNDERSTAND,
    TAG_SOCKETS = 0x0203 | FIELD_MUST_UNDERSTAND,
    TAG_PEER = 0x0204 | FIELD_MUST_UNDERSTAND,
    TAG_PHASE = 0x0205 | FIELD_MUST_UNDERSTAND,
    TAG_REASON = 0x0206 | FIELD_MUST_UNDERSTAND,
    TAG_OPENED = 0x0207 | FIELD_MUST_UNDERSTAND,
    TAG_OPENED_MS = 0x0208 | FIELD_MUST_UNDERSTAND,
    TAG_HANDLED_BYTES = 0x0209 | FIELD_MUST_UNDERSTAND,
    TAG_INPUT = 0x020a | FIELD_MUST_UNDERSTAND,
    TAG_STREAM = 0x020b | FIELD_MUST_UNDERSTAND | FIELD_NESTED,
    TAG_HANDLER = 0x020c | FIELD_MUST_UNDERSTAND | FIELD_NESTED,
    TAG_UNIX_PEER = 0x020d | FIELD_MUST_UNDERSTAND,
    TAG_LOOP = 0x020e,
};

/* In a MESSAGE_CHANNELS of its own, ahead of that service's channels. */
enum state_tag {
    TAG_STATE_SERVICE = 0x0501 | FIELD_MUST_UNDERSTAND,
    TAG_STATE_SIGNATURE = 0x0502 | FIELD_MUST_UNDERSTAND,
    TAG_STATE = 0x0503 | FIELD_MUST_UNDERSTAND,
};

enum stream_tag {
    TAG_OUTPUT = 0x0301 | FIELD_MUST_UNDERSTAND,
    TAG_RECEIVED_BYTES = 0x0302 | FIELD_MUST_UNDERSTAND,
    TAG_SENT_BYTES = 0x0303 | FIELD_MUST_UNDERSTAND,
    TAG_LAST_IO_MS = 0x0304 | FIELD_MUST_UNDERSTAND,
    TAG_ERROR = 0x0305 | FIELD_MUST_UNDERSTAND,
    TAG_INPUT_ENDED = 0x0306 | FIELD_MUST_UNDERSTAND,
    TAG_OUTPUT_ENDED = 0x0307 | FIELD_MUST_UNDERSTAND,
    TAG_TRANSPORT = 0x0308 | FIELD_MUST_UNDERSTAND | FIELD_NESTED,
};

enum { KNOWN_TAGS_MAX = 256 };

/* The must-understand tags that some process knows. */
struct known_tags {
    const unsigned *tags;
    size_t count;
};

/* This process's; and those among them that format 1 can express. */
extern const struct known_tags format_known_tags, format1_known_tags;

/* Appends TAG_KNOWN_TAGS. */
void format_put_known_tags(struct buffer *out, const struct known_tags *known);

/* As fields_check(). */
static inline int format_check(struct bytes fields, const struct known_tags *known)
{
    return fields_check(fields, known->tags, known->count);
}
