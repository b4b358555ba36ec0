/* The drain: the seven steps of docs/drain.md. The main thread only; shutdown.c calls it. */
#pragma once

#include "lifecycle/stop.h"

/* Returns when the workers have ended, or are stuck: true if no module's code is still running. */
bool drain_run(const struct stop *stop);
