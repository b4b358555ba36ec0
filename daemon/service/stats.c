#include "service/stats.h"

#include <pthread.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>

#include "base/clock.h"
#include "config/config.h"
#include "service/module_counters.h"

enum { UNUSED_KEPT_MS = 10 * 60 * 1000, UNUSED_KEPT_MAX = SERVICES_MAX };

_Atomic uint64_t stats_reloads_failed;

struct stats {
    struct list link, in_unused;
    char name[SERVICE_NAME_SIZE];
    bool background;
    size_t users;
    uint64_t unused_since_ms;
    struct list counters;
    struct totals copied, visited, confirmed;
};

static struct {
    pthread_mutex_t lock;
    struct list all, unused; /* The second has the oldest first. */
    size_t unused_count;
    struct totals copied; /* Of every name, without background services. */
} state = {.lock = PTHREAD_MUTEX_INITIALIZER,
           .all = LIST_INIT(state.all),
           .unused = LIST_INIT(state.unused)};

static struct stats *stats_of_link(struct list *link)
{
    return CONTAINER_OF(link, struct stats, link);
}

/* ---- Under the lock ---- */

static void forget_old_names(void)
{
    LIST_EACH (at, &state.unused) {
        struct stats *oldest = CONTAINER_OF(at, struct stats, in_unused);
        if (state.unused_count <= UNUSED_KEPT_MAX &&
            clock_now_ms() < oldest->unused_since_ms + UNUSED_KEPT_MS)
            return;
        list_remove(&oldest->in_unused);
        list_remove(&oldest->link);
        state.unused_count--;
        free(oldest);
    }
}

static struct stats *find(const char *name)
{
    LIST_EACH (at, &state.all)
        if (strcmp(stats_of_link(at)->name, name) == 0)
            return stats_of_link(at);
    return NULL;
}

static struct stats *take(const char *name)
{
    struct stats *stats = find(name);
    if (stats) {
        state.unused_count -= stats->users++ == 0;
        list_remove(&stats->in_unused);
    } else if ((stats = malloc(sizeof *stats))) {
        *stats = (struct stats){.users = 1};
        snprintf(stats->name, sizeof stats->name, "%s", name);
        list_init(&stats->in_unused);
        list_init(&stats->counters);
        list_append(&state.all, &stats->link);
    }
    return stats;
}

static void release(struct stats *stats)
{
    if (--stats->users > 0)
        return;
    stats->unused_since_ms = clock_now_ms();
    list_append(&state.unused, &stats->in_unused);
    state.unused_count++;
    forget_old_names();
}

static struct totals sum(struct stats *stats)
{
    struct totals totals = stats->copied;
    LIST_EACH (at, &stats->counters)
        totals_add(&totals, CONTAINER_OF(at, struct counters, link));
    return totals;
}

/* ---- Counting ---- */

struct stats *stats_take(const char *name, bool background)
{
    pthread_mutex_lock(&state.lock);
    struct stats *stats = take(name);
    if (stats)
        stats->background = background;
    pthread_mutex_unlock(&state.lock);
    return stats;
}

void stats_release(struct stats *stats)
{
    pthread_mutex_lock(&state.lock);
    release(stats);
    pthread_mutex_unlock(&state.lock);
}

void stats_attach(struct stats *stats, struct counters *counters)
{
    pthread_mutex_lock(&state.lock);
    counters->background = stats->background;
    list_append(&stats->counters, &counters->link);
    pthread_mutex_unlock(&state.lock);
}

void stats_detach(struct stats *stats, struct counters *counters)
{
    pthread_mutex_lock(&state.lock);
    list_remove(&counters->link);
    totals_add(&stats->copied, counters);
    if (!counters->background)
        totals_add(&state.copied, counters);
    pthread_mutex_unlock(&state.lock);
}

void stats_add(const char *name, const struct totals *totals)
{
    pthread_mutex_lock(&state.lock);
    struct stats *stats = take(name);
    if (!stats || !stats->background) /* With no memory for the name, the report still has them. */
        totals_add_totals(&state.copied, totals);
    if (stats) {
        totals_add_totals(&stats->copied, totals);
        release(stats);
    }
    pthread_mutex_unlock(&state.lock);
}

/* ---- Reading ---- */

bool stats_has_name(const char *name)
{
    pthread_mutex_lock(&state.lock);
    bool found = find(name);
    pthread_mutex_unlock(&state.lock);
    return found;
}

struct totals stats_of_name(const char *name)
{
    pthread_mutex_lock(&state.lock);
    struct stats *stats = find(name);
    struct totals totals = stats ? sum(stats) : (struct totals){0};
    pthread_mutex_unlock(&state.lock);
    return totals;
}

struct totals stats_of_process(void)
{
    pthread_mutex_lock(&state.lock);
    struct totals totals = state.copied;
    LIST_EACH (name, &state.all) {
        LIST_EACH (at, &stats_of_link(name)->counters) {
            const struct counters *counters = CONTAINER_OF(at, struct counters, link);
            if (!counters->background)
                totals_add(&totals, counters);
        }
    }
    pthread_mutex_unlock(&state.lock);
    return totals;
}

void stats_visit(stats_visitor *visit, void *arg)
{
    pthread_mutex_lock(&state.lock);
    forget_old_names();
    LIST_EACH (at, &state.all) {
        struct totals totals = sum(stats_of_link(at));
        visit(stats_of_link(at)->name, &totals, arg);
    }
    pthread_mutex_unlock(&state.lock);
}

/* ---- Handing over ---- */

void stats_visit_gains(stats_visitor *visit, void *arg)
{
    pthread_mutex_lock(&state.lock);
    LIST_EACH (at, &state.all) {
        struct stats *stats = stats_of_link(at);
        struct totals gains = stats->visited = sum(stats);
        for (int i = 0; i < COUNTERS; i++)
            gains.values[i] -= stats->confirmed.values[i];
        if (memcmp(&stats->visited, &stats->confirmed, sizeof gains) != 0)
            visit(stats->name, &gains, arg);
    }
    pthread_mutex_unlock(&state.lock);
}

void stats_confirm_gains(void)
{
    pthread_mutex_lock(&state.lock);
    LIST_EACH (at, &state.all)
        stats_of_link(at)->confirmed = stats_of_link(at)->visited;
    MODULE_COUNTERS_EACH (counter)
        counter->confirmed = counter->visited;
    pthread_mutex_unlock(&state.lock);
}

void stats_forget_gains(void)
{
    pthread_mutex_lock(&state.lock);
    LIST_EACH (at, &state.all)
        stats_of_link(at)->confirmed = (struct totals){0};
    MODULE_COUNTERS_EACH (counter)
        counter->confirmed = 0;
    pthread_mutex_unlock(&state.lock);
}
