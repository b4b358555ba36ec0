/*
 * What comes before the handler sees a channel, each part only if the service has it: a PROXY
 * header, PostgreSQL's request for TLS, and the TLS handshake. `handshake_timeout` bounds them all.
 * The channel's job only.
 *
 * Until something has been read, a new channel has no state and can be handed over. From then on it
 * has an `opening`, and moves when that has ended.
 */
#pragma once

#include "channel/channel.h"

/* For a channel in CHANNEL_NEW. Opens it, closes it, or leaves it to wait. */
void opening_pump(struct channel *channel);

void opening_free(struct channel *channel);
