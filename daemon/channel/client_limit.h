/*
 * max_connections_per_client. A channel is judged once, when its client's address is known. One
 * that is open already, from before a reload or a hand-over, is counted and never refused. Neither
 * an outbound channel nor a unix socket's peer has a client's address. Its worker's thread only.
 */
#pragma once

#include "channel/channel.h"

/* Returns false if it has ended the channel. Safe to repeat. */
bool client_limit_admit(struct channel *channel);

/* Before the channel is destroyed, or its `peer` changes. Safe to repeat. */
void client_limit_release(struct channel *channel);
