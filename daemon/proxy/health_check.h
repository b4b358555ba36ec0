/*
 * One health check of one server: a connection, and if the service has a way to ask, a question in
 * its protocol (protocol/readiness.h). One worker's thread only.
 */
#pragma once

#include "proxy/pool.h"

/*
 * Under the pool's lock. Adds a check to `running`, from which it removes itself. It notes its
 * result in the server, and then queues `on_end`. Returns false if memory or descriptors are short.
 */
bool health_check_start(struct server *server, const struct service_worker *service_worker,
                        struct list *running, struct job *on_end);

/* Ends them all with no result. Not under the lock. */
void health_checks_cancel(struct list *running);
