/*
 * The counters, summed by service name. Any thread; one lock covers all of it.
 *
 * A name outlasts a service. What a replaced service or an earlier process counts goes on adding to
 * it, and it is kept for ten minutes after its last user, so that a cut at the very end of a
 * removed service can still be scraped.
 */
#pragma once

#include "service/counters.h"

struct stats;

extern _Atomic uint64_t stats_reloads_failed; /* In this process. */

/* Becomes a user of the name. Returns NULL if there is no memory. */
struct stats *stats_take(const char *name, bool background);
void stats_release(struct stats *stats);

/* A set of counters is read where it is until it is detached. Then its counts are copied. */
void stats_attach(struct stats *stats, struct counters *counters);
void stats_detach(struct stats *stats, struct counters *counters);

/* Adds counts that no set of counters has. */
void stats_add(const char *name, const struct totals *totals);

bool stats_has_name(const char *name);
struct totals stats_of_name(const char *name);

/* Of every name that there has been, without background services. */
struct totals stats_of_process(void);

/* `visit` runs under the lock. */
typedef void stats_visitor(const char *name, const struct totals *totals, void *arg);
void stats_visit(stats_visitor *visit, void *arg);

/*
 * For a hand-over, on one thread at a time. Visits each name's counts since the last
 * stats_confirm_gains(). After stats_forget_gains(), it visits the full totals again.
 */
void stats_visit_gains(stats_visitor *visit, void *arg);
void stats_confirm_gains(void);
void stats_forget_gains(void);
