/*
 * A channel whose handler is a module: it turns changes of the channel's state into the callbacks
 * of lull.h. The channel's worker only.
 */
#pragma once

#include "base/field.h"
#include "module/handles.h"

/* Of a saved channel. */
enum module_channel_tag {
    TAG_REPLIES_OWED = 0x1101 | FIELD_MUST_UNDERSTAND,
    TAG_ENDING = 0x1102 | FIELD_MUST_UNDERSTAND,
    TAG_FULL = 0x1103 | FIELD_MUST_UNDERSTAND,
    TAG_MODULE_STATE = 0x1104 | FIELD_MUST_UNDERSTAND,
    TAG_TIMER_MS = 0x1105 | FIELD_MUST_UNDERSTAND,
    TAG_HIGH_WATER_BYTES = 0x1106 | FIELD_MUST_UNDERSTAND,
    TAG_CLOSES_LAST = 0x1107 | FIELD_MUST_UNDERSTAND,
    TAG_OUTBOUND = 0x1108 | FIELD_MUST_UNDERSTAND,
    TAG_CONNECTING_TO = 0x1109 | FIELD_MUST_UNDERSTAND,
    TAG_SKIP_BYTES = 0x110a | FIELD_MUST_UNDERSTAND,
};

extern const struct channel_ops module_channel_ops;
