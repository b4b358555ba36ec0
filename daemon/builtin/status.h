/* The status handler: /healthz and /metrics, one request for each connection. */
#pragma once

#include "config/handler.h"

/* For modules_add(). */
extern const struct lull_module status_module;
extern const struct handler status_handler;
