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

/*
 * A socket can be bound beside an inherited one that overlaps it, which a later service may then
 * keep. The next start would fail, so this returns -EADDRINUSE if the service at `index` has kept
 * such a one, and otherwise 0. `listeners` has a list for each service.
 */
int plan_check_kept(const struct config *all, struct list listeners[], size_t index,
                    struct buffer *problems);
