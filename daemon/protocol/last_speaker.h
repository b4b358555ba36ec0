/*
 * What the proxy goes by when no tracker follows a connection. It sees no messages, so it takes a
 * reply to be owed whenever the client was the last to send. Pure functions.
 */
#pragma once

#include "base/field.h"
#include "protocol/tracker.h"

enum last_speaker_tag {
    TAG_CLIENT_SPOKE_LAST = 0x2001 | FIELD_MUST_UNDERSTAND,
    TAG_ANSWERED = 0x2002 | FIELD_MUST_UNDERSTAND,
};

/* All zeroes at first. */
struct last_speaker {
    bool client_spoke_last;
    bool answered; /* The upstream has, at least once, sent something after the client had. */
};

/* Some bytes have passed in that direction. */
static inline void last_speaker_note(struct last_speaker *last, enum direction direction)
{
    last->answered |= direction == TO_CLIENT && last->client_spoke_last;
    last->client_spoke_last = direction == TO_UPSTREAM;
}

static inline enum exchange last_speaker_exchange(const struct last_speaker *last)
{
    if (last->client_spoke_last)
        return EXCHANGE_PENDING;
    return last->answered ? EXCHANGE_ANSWERED : EXCHANGE_NONE;
}
