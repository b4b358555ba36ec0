/* A reload: all of the config file, or none of it. An admin op (admin_op.h). */
#pragma once

#include "base/buffer.h"

/* Returns 0 or a negative errno. Causes and warnings are logged, and added to `problems`. */
int reload_run(struct buffer *problems);
