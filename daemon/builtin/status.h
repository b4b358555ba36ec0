/* The status handler: /healthz, /readyz and /metrics, one request for each connection. */
#pragma once

#include "config/handler.h"

/* For modules_add(). */
extern const struct lull_module status_module;
const struct handler *status_handler(void);
