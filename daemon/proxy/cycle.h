/* Finding proxy services that relay to themselves, directly or through each other. Any thread. */
#pragma once

#include "config/config.h"

/* The step that closes a circle. */
struct cycle {
    size_t service_index;
    const struct target *upstream;        /* One of that service's. */
    const struct service_config *reached; /* The service that listens there. */
};

/* Looks up no name, so it knows only "localhost", and names that are spelled alike. */
bool cycle_find(const struct config *config, struct cycle *cycle);
