/* An upstream's servers: following its name, and each one's health. Under the pool's lock. */
#pragma once

#include "proxy/pool.h"

/* For a new upstream. Returns 0 or -ENOMEM. */
int servers_init(struct upstream *upstream);
/* For a name: as lookup_get(), and then makes the servers match the answer. */
struct lookup_answer servers_refresh(struct upstream *upstream, uint64_t fresh_from_ms);
/* Frees those that are not in use and are not current; or with `all`, are not in use. */
void servers_prune(struct upstream *upstream, bool all);

/* The best that can be said of any of them. */
enum health servers_health(const struct upstream *upstream);

/* Each takes note of a result: of a client's attempt, or of a check. `cause` is NULL for a success.
 */
void server_note_attempt(struct server *server, const char *cause);
void server_note_check(struct server *server, const char *cause);
/* Keeps clients from it until it has passed a check, which is due after a moment. */
void server_require_check(struct server *server);
