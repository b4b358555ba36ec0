/* A reload: all of the config file, or none of it. An errand (errand.h). */
#pragma once

#include "base/buffer.h"

/* Returns 0, or a negative errno after adding lines to `problems`. Logs either way. */
int reload_run(struct buffer *problems);
