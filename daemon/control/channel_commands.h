/* `lullctl channels` and `lullctl kill`, over every process. Each returns the exit status. */
#pragma once

#include "control/control.h"

int channel_commands_show(const struct request *request, struct reply *reply);
int channel_commands_kill(const struct request *request, struct reply *reply);
