/* The handlers that a config can name: the built-in ones by `handler`, and others by `module`. */
#pragma once

#include "config/load.h"

extern const struct handlers all_handlers;
