#include "io/lookup.h"

#include <errno.h>
#include <string.h>

#include "base/clock.h"
#include "base/log.h"
#include "base/thread.h"
#include "io/descriptors.h"

enum { RETRY_MS = 1000 };

void lookup_init(struct lookup *lookup, const struct target *target, const char *service,
                 const struct target *listen)
{
    *lookup = (struct lookup){.target = *target,
                              .service = service,
                              .listen = listen,
                              .lock = PTHREAD_MUTEX_INITIALIZER,
                              .endpoints = {target->endpoint},
                              .endpoint_count = target->kind == TARGET_NUMERIC};
}

static size_t drop_own_addresses(const struct lookup *lookup, union endpoint *endpoints,
                                 size_t count)
{
    size_t kept = 0;
    for (size_t i = 0; i < count; i++)
        if (!endpoint_reaches(&endpoints[i], lookup->listen))
            endpoints[kept++] = endpoints[i];
    return kept;
}

static void *look_up(void *arg)
{
    struct lookup *lookup = arg;
    union endpoint endpoints[TARGET_ENDPOINTS_MAX];
    const char *cause = "it stands for this service's own address";
    size_t count = target_resolve(&lookup->target, endpoints, &cause);
    descriptors_return(1);
    count = drop_own_addresses(lookup, endpoints, count);
    if (count == 0)
        log_warning("%s: cannot look up %s: %s", lookup->service, lookup->target.text, cause);

    pthread_mutex_lock(&lookup->lock);
    if (count > 0) {
        memcpy(lookup->endpoints, endpoints, count * sizeof *endpoints);
        lookup->endpoint_count = count;
    }
    lookup->due_ms = clock_now_ms() + (count ? lookup->interval_ms : (uint64_t)RETRY_MS);
    lookup->running = false;
    pthread_mutex_unlock(&lookup->lock);
    return NULL;
}

/* Under the lock. */
static void start_if_due(struct lookup *lookup)
{
    if (lookup->target.kind != TARGET_NAME || lookup->running || clock_now_ms() < lookup->due_ms ||
        (lookup->endpoint_count > 0 && descriptors_are_short()))
        return;
    descriptors_take(1); /* For the resolver's socket. */
    lookup->running = thread_start("look-up", look_up, lookup) == 0;
    if (!lookup->running)
        descriptors_return(1);
}

void lookup_refresh(struct lookup *lookup, uint64_t interval_ms)
{
    pthread_mutex_lock(&lookup->lock);
    lookup->interval_ms = interval_ms;
    lookup->due_ms = 0;
    start_if_due(lookup);
    pthread_mutex_unlock(&lookup->lock);
}

int lookup_get_address(struct lookup *lookup, size_t index, union socket_address *address)
{
    if (lookup->target.kind == TARGET_UNIX) {
        address->path = lookup->target.path;
        return index == 0 ? (int)sizeof address->path : 0;
    }
    pthread_mutex_lock(&lookup->lock);
    if (index == 0)
        start_if_due(lookup);
    int result = index == 0 && lookup->running ? -EAGAIN : 0;
    if (index < lookup->endpoint_count) {
        address->endpoint = lookup->endpoints[index];
        result = (int)endpoint_size(&address->endpoint);
    }
    pthread_mutex_unlock(&lookup->lock);
    return result;
}

bool lookup_is_unresolved(struct lookup *lookup)
{
    pthread_mutex_lock(&lookup->lock);
    bool unresolved = lookup->target.kind == TARGET_NAME && lookup->endpoint_count == 0;
    pthread_mutex_unlock(&lookup->lock);
    return unresolved;
}

bool lookup_is_running(struct lookup *lookup)
{
    pthread_mutex_lock(&lookup->lock);
    bool running = lookup->running;
    pthread_mutex_unlock(&lookup->lock);
    return running;
}
