/* A module's tasks: those of lull.h that are posted, scheduled or offloaded. Any thread. */
#pragma once

#include "service/service.h"

/* Whether those who post there should wait. */
static inline bool tasks_are_crowded(const struct loop *loop)
{
    return loop->tasks_pending >= LOOP_TASKS_MAX / 2;
}

/* Whether the service takes no more work: it has been handed over, or it refuses tasks. */
static inline bool tasks_have_ended(const struct service *service)
{
    return service->pause == PAUSE_FOR_GOOD || service_refuses_tasks(service);
}

/* Counts an on_close among the service's tasks, since it may post some. */
void tasks_begin_on_close(struct service *service);

/* The task or on_close that this thread is in, if any, has returned or has called exit(). */
void tasks_end_current(void);
