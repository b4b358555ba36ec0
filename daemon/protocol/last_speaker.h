/*
 * The tracker for a protocol that lulld does not know. It sees no messages, so it takes a reply to
 * be owed whenever the client was the last to send.
 */
#pragma once

#include "base/field.h"
#include "protocol/tracker.h"

enum last_speaker_tag {
    TAG_CLIENT_SPOKE_LAST = 0x2001 | FIELD_MUST_UNDERSTAND,
    TAG_ANSWERED = 0x2002 | FIELD_MUST_UNDERSTAND,
};

extern const struct tracker last_speaker_tracker;
