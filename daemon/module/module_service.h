/* A service whose handler is a module: its state, and the callbacks that concern no channel. */
#pragma once

#include "service/service_ops.h"

extern const struct service_ops module_service_ops;
