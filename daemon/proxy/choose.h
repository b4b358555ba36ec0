/* Choosing a server from the pool for a client, and learning from the result. Any thread. */
#pragma once

#include "proxy/pool.h"

/* One client's search for a server. To begin, set `began_ms` and zero the rest. */
struct search {
    uint64_t began_ms;
    uint64_t failure_count; /* The pool's at the first try. Servers that fail later are left out. */
    uint32_t give_up_after_ms; /* Set once it has nothing left but to wait for a look-up. */
    uint16_t tries;
    bool needs_checked; /* The client was held, so it takes only a server that is known to be up. */
};

/*
 * Takes the best server that is left. Returns 0; -EAGAIN while a look-up may yet give a better one,
 * for which it waits up to `patience_ms`; or -ENOENT.
 */
int choose_server(struct pool *pool, const union endpoint *client, uint64_t patience_ms,
                  struct search *search, struct lease *lease);

/* `cause` is NULL if the client has connected. */
void choose_note_attempt(const struct lease *lease, const char *cause);
/* The server has accepted the client, but has said that it is still starting. */
void choose_note_too_early(const struct lease *lease);

/* Whether a held client would get a server now. */
bool choose_has_checked_server(struct pool *pool);
