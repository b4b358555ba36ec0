#include "service/earlier.h"

#include <pthread.h>
#include <sys/param.h>

#include "service/stats.h"

static pthread_mutex_t lock = PTHREAD_MUTEX_INITIALIZER;
static struct snapshot latest;
static struct earlier_losses losses;

/* Keeps their counters from being forgotten, and tells them apart from a background service's. */
static void touch_names(const struct snapshot *snapshot)
{
    for (size_t i = 0; i < snapshot->service_count; i++) {
        const struct service_row *service = &snapshot->services[i];
        struct stats *stats = stats_take(service->name, service->background);
        if (stats)
            stats_release(stats);
    }
}

void earlier_set(struct snapshot *snapshot)
{
    touch_names(snapshot);
    pthread_mutex_lock(&lock);
    snapshot_free(&latest);
    latest = *snapshot;
    pthread_mutex_unlock(&lock);
    *snapshot = (struct snapshot){0};
}

void earlier_mark_incomplete(void)
{
    pthread_mutex_lock(&lock);
    for (size_t i = 0; i < latest.process_count; i++)
        latest.processes[i].complete = false;
    pthread_mutex_unlock(&lock);
}

void earlier_keep_oldest(size_t count)
{
    pthread_mutex_lock(&lock);
    latest.process_count = MIN(latest.process_count, count);
    pthread_mutex_unlock(&lock);
    earlier_mark_incomplete();
}

void earlier_add_to(struct snapshot *snapshot)
{
    pthread_mutex_lock(&lock);
    snapshot_add_all(snapshot, &latest);
    pthread_mutex_unlock(&lock);
}

size_t earlier_channels(void)
{
    pthread_mutex_lock(&lock);
    size_t channels = snapshot_channels(&latest);
    pthread_mutex_unlock(&lock);
    return channels;
}

bool earlier_uses(const char *name)
{
    pthread_mutex_lock(&lock);
    bool unused = snapshot_is_unused(&latest, name, NULL);
    pthread_mutex_unlock(&lock);
    return !unused;
}

size_t earlier_upstream_users(const char *name, const char *upstream)
{
    pthread_mutex_lock(&lock);
    size_t channels = snapshot_upstream_users(&latest, name, upstream);
    pthread_mutex_unlock(&lock);
    return channels;
}

void earlier_add_losses(struct earlier_losses more)
{
    pthread_mutex_lock(&lock);
    losses.tasks_dropped += more.tasks_dropped;
    losses.failures += more.failures;
    pthread_mutex_unlock(&lock);
}

struct earlier_losses earlier_losses(void)
{
    pthread_mutex_lock(&lock);
    struct earlier_losses copy = losses;
    pthread_mutex_unlock(&lock);
    return copy;
}
