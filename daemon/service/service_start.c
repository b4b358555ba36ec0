#include "service/service_start.h"

#include <errno.h>
#include <stdlib.h>

#include "base/clock.h"
#include "service/service_worker.h"
#include "service/stats.h"

int service_start(const struct service_config *config, struct service **started)
{
    struct service *service = malloc(sizeof *service);
    struct service_worker *each =
        aligned_alloc(_Alignof(struct service_worker), workers.group.count * sizeof *each);
    bool background = config->handler->background;
    struct stats *stats = service && each ? stats_take(config->name, background) : NULL;
    if (!stats) {
        free(service);
        free(each);
        return -ENOMEM;
    }
    *service = (struct service){.ops = config->handler->service_ops,
                                .channel_ops = config->handler->channel_ops,
                                .origin = config,
                                .name = config->name,
                                .background = background,
                                .workers = each,
                                .stats = stats,
                                .clients.lock = PTHREAD_MUTEX_INITIALIZER,
                                .users = 1,
                                .tasks_refused_from_ms = CLOCK_NEVER,
                                .lock = PTHREAD_MUTEX_INITIALIZER,
                                .config = config};
    service_config_retain(config); /* As `origin`, */
    service_config_retain(config); /* and as `config`. */
    offload_queue_init(&service->offloads);
    offload_queue_init(&service->callbacks);
    for (size_t i = 0; i < workers.group.count; i++)
        service_worker_init(&each[i], service, &workers.each[i]);
    service_enlist(service);

    int result = service->ops->start(service);
    if (result < 0) {
        service_remove(service, (struct drain_params){0});
        return result;
    }
    *started = service;
    return 0;
}
