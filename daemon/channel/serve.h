/*
 * A channel's job, which runs after each of its events and deadlines: it has the handler move
 * bytes, applies the drain and the timeouts, and frees the channel once that has ended. The
 * channel's worker only.
 */
#pragma once

#include "channel/channel.h"

/* Makes a channel with no socket yet, for a connection that its service has counted; or NULL. */
struct channel *serve_new_channel(struct service_worker *service_worker,
                                  const union endpoint *peer);

/* Sets the function that hands over a CHANNEL_LEAVING channel. Any thread, before there is one. */
void serve_set_exporter(void (*export_channel)(struct channel *channel));
