/*
 * The state of a service whose handler keeps some, on its way between two processes. For the thread
 * that may change services.
 */
#pragma once

#include "base/record.h"
#include "service/service.h"

/* Appends the fields of a message. The service must be at rest; see quiesce.h. */
int service_state_put(struct service *service, struct buffer *out);

/* Pauses each new service that keeps state, since some may be on its way. Before they are listed.
 */
void service_state_expect(void);

/*
 * Gives a service the state in a message, if that has any. Returns 0, or
 * -ENOTRECOVERABLE after logging why; that service then takes no channels.
 */
int service_state_get(struct record fields);

/* Ends those pauses: the services go on if the state is now this process's, and never if not. */
void service_state_settle(bool is_ours);
