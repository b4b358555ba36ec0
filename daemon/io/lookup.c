#include "io/lookup.h"

#include <string.h>

#include "base/clock.h"
#include "base/log.h"
#include "base/thread.h"
#include "io/descriptors.h"

enum {
    RETRY_MS = 1000,
    REST_MS = 100, /* Between two that begin ahead of their time. */
};

void lookup_init(struct lookup *lookup, const struct target *target, const char *service,
                 const struct target *listen)
{
    *lookup = (struct lookup){
        .target = *target, .service = service, .listen = listen, .lock = PTHREAD_MUTEX_INITIALIZER};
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
        memcpy(lookup->answer.endpoints, endpoints, count * sizeof *endpoints);
        lookup->answer.count = count;
        lookup->answer.version++;
    }
    lookup->due_ms = clock_now_ms() + (count ? lookup->interval_ms : (uint64_t)RETRY_MS);
    lookup->answer.running = false;
    pthread_mutex_unlock(&lookup->lock);
    return NULL;
}

/* Under the lock. */
static void start_if_due(struct lookup *lookup, uint64_t fresh_from_ms)
{
    struct lookup_answer *answer = &lookup->answer;
    uint64_t now_ms = clock_now_ms();
    bool is_due = now_ms >= lookup->due_ms ||
                  (answer->began_ms < fresh_from_ms && now_ms >= answer->began_ms + REST_MS);
    if (lookup->target.kind != TARGET_NAME || answer->running || !is_due ||
        (answer->count > 0 && descriptors_are_short()))
        return;
    answer->began_ms = now_ms;
    answer->is_stale = answer->count > 0 && now_ms > lookup->due_ms + lookup->interval_ms;
    descriptors_take(1); /* For the resolver's socket. */
    answer->running = thread_start("look-up", look_up, lookup) == 0;
    if (!answer->running)
        descriptors_return(1);
}

void lookup_refresh(struct lookup *lookup, uint64_t interval_ms)
{
    pthread_mutex_lock(&lookup->lock);
    lookup->interval_ms = interval_ms;
    lookup->due_ms = clock_now_ms();
    start_if_due(lookup, 0);
    pthread_mutex_unlock(&lookup->lock);
}

struct lookup_answer lookup_get(struct lookup *lookup, uint64_t fresh_from_ms)
{
    pthread_mutex_lock(&lookup->lock);
    start_if_due(lookup, fresh_from_ms);
    struct lookup_answer answer = lookup->answer;
    pthread_mutex_unlock(&lookup->lock);
    return answer;
}

bool lookup_is_running(struct lookup *lookup)
{
    pthread_mutex_lock(&lookup->lock);
    bool running = lookup->answer.running;
    pthread_mutex_unlock(&lookup->lock);
    return running;
}
