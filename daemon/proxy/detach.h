/*
 * What a channel does when its upstream is drained. If its tracker allows, it is detached at its
 * next safe point: the upstream is closed, and the client stays. Otherwise it drains as in a stop.
 * The channel's worker only.
 */
#pragma once

#include "proxy/proxy_channel.h"

/* For an attached channel: starts, or calls off, whatever its upstream's drain asks for. */
void detach_follow_upstream(struct proxy_channel *proxy);
/* For its job, after the relay has run. */
void detach_if_due(struct proxy_channel *proxy);
