/* All the channels of one worker, whichever services they belong to. That worker's thread only. */
#pragma once

#include "channel/channel.h"

/* For workers_start(). */
extern const struct worker_hooks channels_hooks;

/* Calls `visit`, which must not free it, for each channel. */
void channels_visit(struct worker *worker, void (*visit)(struct channel *, void *), void *arg);
