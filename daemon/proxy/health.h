/* Active health checks: a bare connection to each upstream, every `health_interval`. */
#pragma once

#include "service/service_worker.h"

/* Makes the checks follow the share's config and stage. On that share's worker. */
void health_sync(struct service_worker *service_worker);
