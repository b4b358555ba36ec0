/*
 * The proxy: the handler that connects each client to an upstream (upstream.h), and then relays
 * between the two (relay.h). A channel's worker only.
 */
#pragma once

#include "base/field.h"
#include "config/handler.h"

#define PROXY_SIGNATURE "proxy"

/* Of a saved channel. The tracker's fields stand beside this one. */
enum { TAG_UPSTREAM_ADDRESS = 0x1001 | FIELD_MUST_UNDERSTAND };

extern const struct handler proxy_handler;
