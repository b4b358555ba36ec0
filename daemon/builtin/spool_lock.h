/*
 * An exclusive flock() with a timeout. Off the loops; one thread at a time for each request.
 *
 * Only a signal can interrupt flock(), and a module has none of its own. Polling with LOCK_NB would
 * starve behind a busy writer, who frees the lock only for an instant. So a helper thread makes the
 * blocking call, and the caller waits for the helper.
 */
#pragma once

struct spool_lock_request;

/*
 * Returns 0 with the lock held, -EWOULDBLOCK after `timeout_ms`, or another negative errno.
 * `*request` starts as NULL. After -EWOULDBLOCK, call again with the same `fd` or abandon it.
 */
int spool_lock_take(struct spool_lock_request **request, int fd, unsigned timeout_ms);

/*
 * Gives up a request, which may be NULL. The caller must close its descriptor: the helper can still
 * get the lock, which is then released only because no descriptor is left.
 */
void spool_lock_abandon(struct spool_lock_request *request);
