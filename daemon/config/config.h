/* A loaded config: freeing it, sharing its services, and comparing them. Any thread. */
#pragma once

#include "config/settings.h"

void config_free(struct config *config); /* Takes NULL. */

void service_config_retain(const struct service_config *service);
void service_config_release(const struct service_config *service);

/* Frees its certificates and its lists, such as the upstreams. Only for a service that has ended.
 */
void service_config_shrink(const struct service_config *service);

/* The first key whose change replaces a running service; NULL if it can take on `next` in place. */
const char *config_replacing_key(const struct service_config *now,
                                 const struct service_config *next);
