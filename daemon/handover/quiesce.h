/*
 * Bringing modules' services to rest before a hand-over. For the thread that may change services.
 *
 * A module's channels may pass work to each other, across loops. If one were frozen while another
 * still ran, work that had been acknowledged could be left with no channel to go to. So input is
 * stopped on every loop, the tasks are let finish, and only then is anything frozen.
 *
 * A service with state, outbound channels or channels that close last *moves whole*: all at one
 * instant, or not at all. Any other is not waited for long, and its busy channels follow later.
 */
#pragma once

#include "service/service.h"

/*
 * Pauses each movable service that shares work. Returns whether there is any, and every worker has
 * answered. One that must move whole and cannot is given an `obstacle`.
 */
bool quiesce_begin(int cancel_fd);

/*
 * After the sweep. Lets those go on that need not move whole. Gives an `obstacle` to each of the
 * others that has a channel left.
 */
void quiesce_check_sweep(void);

/* Lets a service go on; unless its state has `moved`, and then stops it for good. Safe to repeat.
 */
void quiesce_end(struct service *service, bool moved);
