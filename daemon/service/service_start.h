/* Making a service. For one thread at a time, off the loops. */
#pragma once

#include "service/service.h"

/* Makes a planned service and starts its handler, which may block. Returns 0 or -errno. */
int service_start(const struct service_config *config, struct service **started);
