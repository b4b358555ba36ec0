/* How a connection reaches a worker. Any thread. Workers take turns. */
#pragma once

#include "service/service.h"

/* Made before the accept, so that a lack of memory leaves the client in the backlog. */
struct arrival {
    struct task task;
    struct service *service;
    struct service_worker *service_worker;
    int fd;
    union endpoint peer;
};

/*
 * Sends on a connection that its `service` has counted, and frees the arrival. Returns -ESHUTDOWN,
 * with the connection reset, if the workers have ended.
 */
int intake_send(struct arrival *arrival);

/* The service's part of the worker whose turn it is. */
struct service_worker *intake_next_worker(struct service *service);

/* On that worker: logs and counts a connection for which no channel could be made. */
void intake_count_failure(struct service_worker *service_worker, int error);
