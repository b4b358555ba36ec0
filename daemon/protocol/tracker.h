/*
 * A tracker follows one protocol on one proxied connection, to tell a drain when no work is in
 * progress. It changes no byte except to say goodbye. Pure functions: it does no I/O and reads no
 * clock. tracking.h drives it.
 *
 * Its state is flat: `state_size` bytes, all zeroes at first, with no pointers and nothing to free.
 * It may be saved and restored between any two bytes.
 */
#pragma once

#include <stdio.h>
#include <string.h>
#include <sys/param.h>

#include "base/list.h"
#include "base/record.h"

enum direction { TO_UPSTREAM, TO_CLIENT, DIRECTIONS };

/* How far a drain has come, for this connection. */
enum drain_stage {
    DRAIN_NONE,
    DRAIN_BEGUN,     /* Say any goodbye that lets work finish. */
    DRAIN_LAST_CALL, /* Let no new request begin. */
    DRAIN_CLOSING,   /* No work is in progress and no more bytes pass: say the last goodbye. */
};

enum exchange {
    EXCHANGE_NONE,     /* The client has yet to make its first request. */
    EXCHANGE_PENDING,  /* Work is in progress, or a message is half relayed. */
    EXCHANGE_ANSWERED, /* A safe point: closing now would lose nothing. */
    EXCHANGE_GOODBYE,  /* A goodbye waits for its answer, for a time that goodbye() keeps. */
    EXCHANGE_OVER,     /* A safe point, and the client has been told to send no more. */
    /* Between two events of a reply that may have no end. Closing now is a guess. */
    EXCHANGE_EVENTS,
    EXCHANGE_UNFRAMED_EVENTS, /* The same, but a FIN would say that the reply is whole. */
};

enum request_event { REQUEST_BEGUN, REQUEST_ANSWERED, REQUEST_UNANSWERED };

struct tracker_context {
    /* For the tracker to read. */
    enum drain_stage stage;
    bool detaching;  /* The next request outside a transaction is to wait for another upstream. */
    uint32_t now_ms; /* Wraps around. */
    void (*on_request)(struct tracker_context *context, enum request_event event,
                       uint32_t duration_ms);

    /* For the tracker to set. */
    struct bytes insert; /* To follow the bytes that it has just taken. May point into `room`. */
    char room[40];
    const struct tracker *next; /* Takes over from here, */
    unsigned next_start;        /* after its start() is given this. */
};

/* What becomes of the next bytes. */
struct step {
    enum step_action {
        STEP_PASS,    /* `size` of them are relayed. It may be 0 if the state has changed. */
        STEP_DROP,    /* `size` of them are not, being part of a goodbye. */
        STEP_WAIT,    /* They are to be offered again once the other side has sent something. */
        STEP_REFUSE,  /* Neither they nor any after them are to be relayed. */
        STEP_GIVE_UP, /* They make no sense, so from here on everything is relayed unseen. */
    } action;
    size_t size;
};

/* `count` unsigned integers in the state, `stride` bytes apart, and the most that each may be. */
struct state_field {
    size_t offset, size, count, stride;
    uint64_t limit;
};

/* NOLINTBEGIN(bugprone-macro-parentheses): the arguments are a type and parts of designators. */
#define STATE_FIELD(type, member, limit)                                                           \
    {                                                                                              \
        offsetof(type, member), sizeof((type *)0)->member, 1, 0, limit                             \
    }
/* For each element of an array. `member` is empty, or starts with a dot. */
#define STATE_EACH(type, array, member, limit)                                                     \
    {                                                                                              \
        offsetof(type, array[0] member), sizeof((type *)0)->array[0] member,                       \
            COUNT_OF(((type *)0)->array), sizeof((type *)0)->array[0], limit                       \
    }
/* NOLINTEND(bugprone-macro-parentheses) */

/* How the upstream has taken what a tracker's attach() sent it. */
enum replay {
    REPLAY_RUNNING,
    REPLAY_DONE,
    REPLAY_TOO_EARLY, /* It is still starting. */
    REPLAY_FAILED,
};

enum { TRACKER_WAIT_SIZE = 32 };

/* A function that is marked optional may be NULL. */
struct tracker {
    const char *name;
    size_t state_size;
    /* What a hand-over saves. Each one's place is its tag, so add only at the end. */
    const struct state_field *fields;
    size_t field_count;

    /* Optional, for one that takes over from another tracker. */
    void (*start)(void *state, unsigned start, struct tracker_context *context);
    /* Is given at least one byte, and takes none past the end of a message. */
    struct step (*feed)(void *state, enum direction direction, struct bytes bytes,
                        struct tracker_context *context);
    /* How many bytes may pass unseen, as splice() needs. */
    size_t (*skippable_bytes)(const void *state, enum direction direction);
    /* Some of those have passed. Returns STEP_PASS or STEP_GIVE_UP. */
    struct step (*skip)(void *state, enum direction direction, size_t size,
                        struct tracker_context *context);
    /* Optional: the upstream has ended its output cleanly. Safe to repeat. */
    void (*on_upstream_end)(void *state, struct tracker_context *context);
    /* Optional, in a drain: sets `insert` if a goodbye is due in that direction just here. */
    void (*goodbye)(void *state, enum direction direction, struct tracker_context *context);

    /* Optional: whether, at the next safe point, the client could go on with another upstream. */
    bool (*can_detach)(const void *state);
    /* With that: readies it for the other, and returns what to send first. It may be a secret. */
    struct bytes (*attach)(void *state);
    /* If that was not empty: takes all that the upstream answers, which the client must not get. */
    enum replay (*feed_replay)(void *state, struct bytes bytes);

    enum exchange (*exchange)(const void *state);
    /* Optional, where replies cannot be matched to requests: whether one seems to be owed. */
    bool (*may_owe_reply)(const void *state);
    /* Optional: how many requests have begun, and have had no answer yet. */
    size_t (*open_requests)(const void *state);
    /* Unless it is at a safe point: what it waits for, as one word. May return `text`. */
    const char *(*waits_for)(const void *state, char text[TRACKER_WAIT_SIZE]);
};

static inline struct step step_pass(size_t size)
{
    return (struct step){STEP_PASS, size};
}

static inline struct step step_pass_or_give_up(bool followed, size_t size)
{
    return (struct step){followed ? STEP_PASS : STEP_GIVE_UP, size};
}

/* For the actions that take no bytes. */
static inline struct step step_stop(enum step_action action)
{
    return (struct step){action, 0};
}

/* For `waits_for`: "stream", or "3_streams". */
static inline const char *tracker_count_of(size_t count, const char *one, const char *several,
                                           char text[TRACKER_WAIT_SIZE])
{
    snprintf(text, TRACKER_WAIT_SIZE, "%zu_%s", count, several);
    return count > 1 ? text : one;
}

/* For binary protocols: a big-endian integer. */
static inline uint64_t tracker_read_number(const uint8_t *bytes, size_t size)
{
    uint64_t number = 0;
    for (size_t i = 0; i < size; i++)
        number = number << 8 | bytes[i];
    return number;
}

/* Adds to a header of which `*size` bytes have come, up to `wanted`. Returns how many it took. */
static inline size_t tracker_collect(uint8_t *header, uint8_t *size, size_t wanted,
                                     struct bytes bytes)
{
    size_t taken = *size < wanted ? MIN(bytes.size, wanted - *size) : 0;
    memcpy(header + *size, bytes.data, taken);
    *size += (uint8_t)taken;
    return taken;
}
