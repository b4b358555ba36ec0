/* What follows `lullctl resume`. On a connection's thread. */
#pragma once

#include "control/control.h"

/* Waits until the upstream has passed a check. Returns lullctl's status. */
int resume_wait(const struct request *request, struct reply *reply);

/* Resuming a service does not resume its upstreams, so this names any that are drained. */
void resume_warn_of_drained(const struct request *request, struct reply *reply);
