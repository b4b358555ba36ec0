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

void lookup_init(struct lookup *lookup, const struct target *target,
                 const struct service_config *config)
{
    *lookup =
        (struct lookup){.target = *target, .config = config, .lock = PTHREAD_MUTEX_INITIALIZER};
    service_config_retain(config);
}

void lookup_destroy(struct lookup *lookup)
{
    service_config_release(lookup->config);
}

static const struct service_config *take_config(struct lookup *lookup)
{
    pthread_mutex_lock(&lookup->lock);
    const struct service_config *config = lookup->config;
    service_config_retain(config);
    pthread_mutex_unlock(&lookup->lock);
    return config;
}

static bool is_own_address(const union endpoint *endpoint, const struct targets *listen)
{
    for (size_t i = 0; i < listen->count; i++)
        if (endpoint_reaches(endpoint, &listen->items[i]))
            return true;
    return false;
}

static void *look_up(void *arg)
{
    struct lookup *lookup = arg;
    union endpoint endpoints[TARGET_ENDPOINTS_MAX];
    const char *cause = "it stands for this service's own address";
    size_t found = target_resolve(&lookup->target, endpoints, &cause), count = 0;
    descriptors_return(1);

    const struct service_config *config = take_config(lookup);
    for (size_t i = 0; i < found; i++)
        if (!is_own_address(&endpoints[i], &config->listen))
            endpoints[count++] = endpoints[i];
    if (count == 0)
        log_warning("%s: cannot look up %s: %s", config->name, lookup->target.text, cause);
    service_config_release(config);

    pthread_mutex_lock(&lookup->lock);
    /* The last answer may have become a loop, if a reload has given the service that address. */
    if (count > 0 || (found > 0 && lookup->answer.count > 0)) {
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

void lookup_refresh(struct lookup *lookup, const struct service_config *config,
                    uint64_t interval_ms)
{
    service_config_retain(config);
    pthread_mutex_lock(&lookup->lock);
    service_config_release(lookup->config);
    lookup->config = config;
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
