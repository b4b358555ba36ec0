/* Active health checks: a bare connection to each upstream, every `health_interval`. */
#pragma once

#include "service/service.h"

/* Starts, restarts or stops the checks to match the service's config and stage. On that worker. */
void health_sync(struct service_worker *service_worker);
