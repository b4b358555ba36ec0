/* The two ways into a hand-over. Each is an admin op (admin_op.h), and logs how it went. */
#pragma once

#include "base/buffer.h"

/*
 * Returns 0, or 1 if the new process has cut channels, after adding a line of text or JSON to
 * `output`; or a negative errno after adding a line to `problems`.
 */
int upgrade_run(bool json, struct buffer *output, struct buffer *problems);

/* Leaves the connections with systemd for the next start. If that cannot work, it just drains. */
void restart_run(void);
