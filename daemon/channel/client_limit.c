#include "channel/client_limit.h"

#include <errno.h>

static bool needs_counting(const struct channel *channel)
{
    return channel_config(channel)->max_connections_per_client > 0 &&
           !channel->counted_for_client && !channel->outbound &&
           channel->peer.any.sa_family != AF_UNIX;
}

bool client_limit_admit(struct channel *channel)
{
    bool may_refuse = !channel->admitted;
    channel->admitted = true;
    if (!needs_counting(channel))
        return true;

    size_t most =
        may_refuse ? (size_t)channel_config(channel)->max_connections_per_client : SIZE_MAX;
    int result = client_counts_add(&channel_service(channel)->clients, &channel->peer, most);
    channel->counted_for_client = result == 0;
    if (result == 0 || !may_refuse) /* If memory is short, its next run tries again. */
        return true;

    if (result == -EUSERS) {
        channel_warn(channel, "its client is at max_connections_per_client (%zu)", most);
        channel_count(channel, COUNTER_OVER_CLIENT_LIMIT);
        channel_abort(channel, LULL_CLOSED_REFUSED);
    } else {
        channel_cut_for_lack_of_memory(channel);
    }
    return false;
}

void client_limit_release(struct channel *channel)
{
    if (channel->counted_for_client)
        client_counts_remove(&channel_service(channel)->clients, &channel->peer);
    channel->counted_for_client = false;
}
