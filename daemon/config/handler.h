/*
 * A handler is what serves a service's channels: the proxy, or a module. This is its description,
 * which never changes. The layers below it know a handler only through this.
 */
#pragma once

#include "config/value.h"

struct config_setting_t;
struct reader;
struct service_config;

/* How a handler's clients use TLS. */
struct tls_usage {
    const char *default_alpn; /* Or NULL. */
    bool is_postgresql;       /* They ask for it first, in the clear. */
};

struct handler {
    const char *name;
    /* Only `status`: it serves through a stop, does not delay it, and is left out of the report. */
    bool background;
    bool shares_work; /* Its channels may pass work to each other, so a hand-over quiesces it. */
    bool keeps_state; /* A service has state that moves, so there must never be two copies. */

    /* Its own keys, which fill a zeroed struct of that size. */
    const struct setting *settings;
    size_t settings_size;
    /* Once they are read: fills in defaults that depend on others, and complains to `reader`. */
    void (*check)(const struct service_config *service, struct reader *reader,
                  struct config_setting_t *group);

    /* Optional, and called after check(). */
    struct tls_usage (*tls_usage)(const struct service_config *service);

    const struct service_ops *service_ops; /* See service/service_ops.h. */
    const struct channel_ops *channel_ops; /* See channel/channel_ops.h. */
};
