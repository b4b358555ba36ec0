/*
 * The budget of descriptors, within the limit on open files. Any thread, unless a function says
 * otherwise.
 *
 * Channels, health checks and look-ups take descriptors here before they open them. All others,
 * such as listeners, spools and whatever a module opens, are found by counting. A reserve is left
 * for lullctl, probes, systemd, reloads and upgrades.
 */
#pragma once

#include <stdbool.h>
#include <stdint.h>

#include "base/latch.h"

struct group;

enum { DESCRIPTORS_RESERVED = 16 };

/* Some have been given back, so there may be room for another connection. */
extern struct latch descriptors_returned;

/*
 * Counts the descriptors that are open. For the boss, whenever its listeners change, since an
 * upgrade needs a copy of each.
 */
void descriptors_count(const struct group *workers, size_t listeners);
/* Counts again, unless that was done lately. Any thread; the boss does so before it accepts. */
void descriptors_count_if_due(void);

bool descriptors_have_room(size_t count);
void descriptors_take(size_t count);
void descriptors_return(size_t count);

/*
 * Whether work that can wait must do so, to spare the reserve. That is so if too many have been
 * taken, and also before the first count, while a predecessor's channels may still arrive.
 */
bool descriptors_are_short(void);

/* Opens and closes that many, up to DESCRIPTORS_RESERVED. Returns 0 or a negative errno. */
int descriptors_try(int count);
