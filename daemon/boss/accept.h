/* Taking clients from one listener, and sending them to the workers. The boss's thread only. */
#pragma once

#include "base/latch.h"
#include "boss/listener.h"

enum accept_outcome {
    ACCEPT_EMPTY,         /* No client waits. */
    ACCEPT_MORE,          /* A batch is done, and others may have their turn. */
    ACCEPT_NO_ROOM,       /* To go on when `on_room` has been called. */
    ACCEPT_NO_DESCRIPTOR, /* The same, or after a while: nobody says when a module closes one. */
    ACCEPT_FAILED,        /* To go on after a while. */
};

/*
 * `partner` is NULL, or another service's listener on the same dual-stack socket, which gets the
 * clients of its own family. They share one queue, so that waits while either service is full.
 */
enum accept_outcome accept_clients(struct listener *listener, struct listener *partner,
                                   latch_fn *on_room);
