/* A loaded config: freeing it, sharing its services, and comparing them. Any thread. */
#pragma once

#include "config/settings.h"

void config_free(struct config *config); /* Takes NULL. */

void service_config_retain(const struct service_config *service);
void service_config_release(const struct service_config *service);

/* Frees its certificates and its lists, such as the upstreams. Only for a service that has ended.
 */
void service_config_shrink(const struct service_config *service);

/* Whether a running service can take on `next` in place, rather than be replaced. */
bool config_service_can_become(const struct service_config *now, const struct service_config *next);
