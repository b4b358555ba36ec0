/*
 * Finding the listeners for a service's addresses. It takes the inherited ones that match and binds
 * only the rest, so that no waiting client is lost. For the thread that may change services.
 */
#pragma once

#include "boss/listener.h"

enum listening {
    LISTEN_FULLY,
    LISTEN_WITHOUT_BINDING,   /* To find out what a service would take. */
    LISTEN_ONLY_IF_ACTIVATED, /* For a drained service. */
};

/*
 * Fills the empty list `listeners`, and changes no inherited socket. May block on a name. Returns
 * 0, or a negative errno after adding a line to `problems`.
 */
int plan_listeners(const struct config *all, const struct service_config *config,
                   enum listening listening, struct list *inherited, struct list *listeners,
                   struct buffer *problems);
