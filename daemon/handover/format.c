#include "handover/format.h"

#include "module/module_channel.h"
#include "protocol/last_speaker.h"
#include "proxy/proxy.h"
#include "proxy/upstream.h"
#include "service/saved.h"
#include "tls/connection.h"

enum { FORMAT1_TAG_COUNT = 32 };

/* Add new tags at the end. Write one only for a channel that needs it, so the rest can move. */
/* clang-format off */
static const unsigned tags[] = {
    TAG_SERVICE, TAG_SERVICE_NAME, TAG_SERVICE_DRAINED, TAG_SERVICE_HANDLER,
    TAG_CHANNEL_SERVICE, TAG_SIGNATURE, TAG_SOCKETS, TAG_PEER, TAG_PHASE, TAG_REASON, TAG_OPENED,
    TAG_OPENED_MS, TAG_HANDLED_BYTES, TAG_INPUT, TAG_STREAM, TAG_HANDLER,
    TAG_OUTPUT, TAG_RECEIVED_BYTES, TAG_SENT_BYTES, TAG_LAST_IO_MS, TAG_ERROR, TAG_INPUT_ENDED,
    TAG_OUTPUT_ENDED, TAG_TRANSPORT,
    TAG_UPSTREAM_ADDRESS, TAG_DRAINED_UPSTREAM, TAG_CLIENT_SPOKE_LAST, TAG_ANSWERED,
    TAG_REPLIES_OWED, TAG_ENDING, TAG_FULL, TAG_MODULE_STATE,
    /* Format 1 ends here. */
    TAG_WITHOUT_UPSTREAM,
    TAG_TLS_VERSION, TAG_TLS_CIPHER, TAG_TLS_FRAGMENT_BYTES, TAG_TLS_READ_KEYS, TAG_TLS_WRITE_KEYS,
    TAG_TLS_KEY_USAGE_BYTES, TAG_TLS_KEY_UPDATE_BYTES, TAG_TLS_OWES_KEY_UPDATE, TAG_TLS_INCOMPLETE,
    TAG_TLS_UNREAD, TAG_TLS_UNSENT, TAG_TLS_SEALED_SIZES, TAG_TLS_INPUT_STATE, TAG_TLS_OUTPUT_STATE,
    TAG_TLS_ALERT,
    TAG_TIMER_MS, TAG_HIGH_WATER_BYTES, TAG_CLOSES_LAST, TAG_OUTBOUND, TAG_CONNECTING_TO,
    TAG_UNIX_PEER, TAG_STATE_SERVICE, TAG_STATE_SIGNATURE, TAG_STATE, TAG_SKIP_BYTES,
};
/* clang-format on */

_Static_assert(COUNT_OF(tags) <= KNOWN_TAGS_MAX, "raise KNOWN_TAGS_MAX");

const struct known_tags format_known_tags = {tags, COUNT_OF(tags)};
const struct known_tags format1_known_tags = {tags, FORMAT1_TAG_COUNT};

void format_put_known_tags(struct buffer *out, const struct known_tags *known)
{
    size_t begun = field_begin(out, TAG_KNOWN_TAGS);
    for (size_t i = 0; i < known->count; i++)
        record_put_number(out, known->tags[i]);
    field_end(out, begun);
}
