#include "channel/channel.h"

#include <stdlib.h>

void channel_retain(struct channel *channel)
{
    channel->references++;
}

void channel_release(struct channel *channel)
{
    if (--channel->references == 0)
        free(channel);
}

void channel_close(struct channel *channel, enum lull_reason reason)
{
    if (channel->phase > CHANNEL_OPEN)
        return;
    bool orderly = reason != LULL_CLOSED_RESET && reason != LULL_CLOSED_REFUSED;
    if (channel->upstream)
        stream_close(channel->upstream, orderly && !channel_has_refused(channel));
    buffer_free(&channel->input);
    channel->phase = orderly ? CHANNEL_CLOSING : CHANNEL_RESETTING;
    channel->reason = reason;
    channel->closing_ms = channel_now_ms(channel);
    channel_wake(channel);
}

void channel_end(struct channel *channel, enum lull_reason reason, bool orderly)
{
    if (channel->phase == CHANNEL_ENDED)
        return;
    channel_wake(channel);
    if (!channel->reason || reason == LULL_CLOSED_CUT || reason == LULL_CLOSED_MOVED)
        channel->reason = reason;
    channel->phase = CHANNEL_ENDED;
    channel->orderly = orderly;
}

void channel_cut_for_lack_of_memory(struct channel *channel)
{
    channel_warn(channel, "out of memory");
    channel_abort(channel, LULL_CLOSED_CUT);
}
