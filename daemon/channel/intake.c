#include "channel/intake.h"

#include <errno.h>
#include <stdlib.h>
#include <string.h>
#include <unistd.h>

#include "channel/serve.h"
#include "io/tcp.h"

struct service_worker *intake_next_worker(struct service *service)
{
    static _Atomic size_t turn;
    return &service->workers[turn++ % workers.group.count];
}

void intake_count_failure(struct service_worker *service_worker, int error)
{
    log_warning("%s: a connection was reset: %s", service_worker->service->name, strerror(error));
    counters_add(&service_worker->counters, COUNTER_CUT, 1);
    service_count_abandoned(service_worker->service);
}

static void on_arrival(struct task *task)
{
    struct arrival *arrival = CONTAINER_OF(task, struct arrival, task);
    struct channel *channel = serve_new_channel(arrival->service_worker, &arrival->peer);
    if (channel) {
        int result = stream_open(&channel->client, &tcp_transport, arrival->fd);
        channel_wake(channel);
        if (result < 0) {
            channel_warn(channel, "%s", strerror(-result));
            channel_abort(channel, LULL_CLOSED_CUT);
        }
    } else {
        close(arrival->fd);
        intake_count_failure(arrival->service_worker, ENOMEM);
    }
    free(arrival);
}

int intake_send(struct service *service, struct arrival *arrival)
{
    arrival->task = (struct task){.run = on_arrival};
    arrival->service_worker = intake_next_worker(service);
    int result = loop_post(arrival->service_worker->worker->loop, &arrival->task);
    if (result < 0) {
        close(arrival->fd);
        free(arrival);
    }
    return result;
}
