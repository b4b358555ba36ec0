/*
 * The order in which a drain closes a service's channels, across all its loops. Each worker's own.
 *
 *   1. Ordinary clients, each as it settles.
 *   2. Those that close last, once no client can make a request and no task is left.
 *   3. Outbound channels, once every client has closed and no task is left.
 */
#pragma once

#include "module/handles.h"

void close_order_init(struct module_loop *loop);

/* For a channel that a drain is ready to close. If it must wait, its job runs when it need not. */
bool close_order_allows(lull_channel *self);

/*
 * After last call: whether a client that is still in the middle of a message is to be given up on.
 * Otherwise those that close last would all be cut with it.
 */
bool close_order_is_out_of_patience(lull_channel *self);

/* Takes an outbound channel out of a drain that `lullctl resume` has ended: new clients need it. */
void close_order_check_resumed(lull_channel *self);

/* Whether a drain has come to the third step. */
bool close_order_has_reached_outbound(const struct service_worker *service_worker);
