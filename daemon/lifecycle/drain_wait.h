/* `lullctl drain --wait`. On a session's thread. */
#pragma once

#include "channel/service.h"
#include "control/control.h"

/* Waits until nothing uses the service or upstream, in any process. Returns lullctl's status. */
int drain_wait(const struct request *request, const struct drain_order *order, struct reply *reply);
