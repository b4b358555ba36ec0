/*
 * The boss: one loop that owns the listeners. It runs no module's code, so it is never stuck, and
 * it is never stopped, so it answers to the end. Every function is for any other thread, and
 * returns once the boss has done it.
 */
#pragma once

#include "boss/listener.h"

/* `on_closed` is called on the boss's thread when a listener that lulld bound is closed. */
int boss_start(void (*on_closed)(uint64_t id));

struct loop *boss_loop(void);

/* For a thread that the boss has started: undoes the SCHED_BATCH policy that it has inherited. */
void boss_undo_batch_policy(void);

/*
 * Takes listeners whose `service` is set and listed; each replaces the boss's copy of the same
 * socket. All the listeners then follow their services' present configs.
 */
void boss_add(struct list *listeners);

/* Adds to `inherited` a copy of each listener of a service, or with NULL of all. */
int boss_copy(struct service *service, struct list *inherited);

/* The same for each dual-stack socket, which another service may want to share. */
int boss_copy_dual_stack(struct list *inherited);

/*
 * Step 1 of the drain, for one service: takes the clients that wait, and closes its listeners.
 * Those that find no descriptor by the deadline are cut. Unless it is `for_good`, systemd's sockets
 * are parked instead.
 */
void boss_stop_service(struct service *service, bool for_good, uint64_t deadline_ms);

/* The same, for good, for those of its listeners that did not come with the last boss_add(). */
void boss_stop_earlier(struct service *service, uint64_t deadline_ms);

/* The same for every service but `status`. No worker finishes until it is done. */
void boss_stop_accepting(void);

/* Closes whatever is left, and cuts the clients that still wait. */
void boss_close_all(void);

/* While paused, clients wait in the accept queues. */
void boss_set_paused(bool paused);

/* Forgets the listeners that are in `taken`, since another process has them now. */
void boss_release(struct list *taken);
