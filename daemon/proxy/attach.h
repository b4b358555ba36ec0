/*
 * Getting a client an upstream: choosing one, connecting, holding the client while there is none,
 * and sending a detached client's session again. No byte of the client's is read meanwhile, so none
 * can reach an upstream twice. The channel's worker only.
 */
#pragma once

#include "proxy/proxy_channel.h"

/* The client needs an upstream, and has since that moment. Returns 0 or -ENOMEM. */
int attach_begin(struct proxy_channel *proxy, uint64_t since_ms);
/* The job's step, for an open channel that is not LINK_ATTACHED. */
void attach_pump(struct proxy_channel *proxy);

/* Gives the channel an outbound connection with no socket. Returns 0 or -ENOMEM. */
int attach_add_outbound(struct proxy_channel *proxy);
/* Closes that, and lets go of the upstream. Safe to repeat. */
void attach_drop_upstream(struct proxy_channel *proxy, bool orderly);
/* For a channel that has ended: frees all that is left. */
void attach_free(struct proxy_channel *proxy);

/*
 * Turns keep-alive on for the upstream's socket once that has lasted a moment, or `at_once`. Short
 * connections so never pay for it.
 */
void attach_check_keepalive(struct proxy_channel *proxy, bool at_once);
