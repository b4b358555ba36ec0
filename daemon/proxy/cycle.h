/*
 * Finding proxy services that relay to themselves, directly or through each other. One client of
 * such a proxy would connect to lulld over and over, until no descriptor is left. Any thread.
 */
#pragma once

#include "config/config.h"

/* Looks up no name, so it knows only "localhost", and names that are spelled alike. */
void cycle_complain(struct reader *reader, const struct config *config);
