/* The start: from nothing, after a restart, or as the successor in an upgrade. The main thread. */
#pragma once

#include "handover/receiver.h"

/* Returns 0 once clients are served; or else the exit status, having logged the cause. */
int start_run(struct receiver *receiver);
