/* `lullctl drain --wait`. On a connection's thread. */
#pragma once

#include "control/control.h"
#include "lifecycle/baseline.h"

/* Waits until nothing uses the service or upstream, in any process. Returns lullctl's status. */
int drain_wait(const struct request *request, struct baseline baseline, struct reply *reply);
