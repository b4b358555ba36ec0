/*
 * Keeping a service's part on one worker (struct service_worker, in service.h) in step with the
 * service. That worker's thread only.
 */
#pragma once

#include "service/service.h"

/* On the thread that makes the service. */
void service_worker_init(struct service_worker *service_worker, struct service *service,
                         struct worker *worker);

/* Lets the handler set up on this worker, unless it has. */
void service_worker_begin(struct service_worker *service_worker);
