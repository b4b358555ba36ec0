#include "proxy/health.h"

#include <stdlib.h>

#include "base/log.h"
#include "io/descriptors.h"
#include "io/outbound.h"
#include "protocol/proxy_header.h"

enum { SHORTAGE_RETRY_MS = 100 };

struct check {
    struct job job;
    struct timer timer;
    struct stream stream;
    struct dialer dialer;
    const struct service_config *config;
    uint64_t next_ms;
    bool has_descriptor;
};

struct health {
    const struct service_config *config;
    struct check checks[]; /* One for each of its upstreams. */
};

/* Checks go on when clients have taken all that they may, but leave most of the reserve. */
static bool take_descriptor(struct check *check)
{
    if (!check->has_descriptor && !descriptors_are_short()) {
        descriptors_take(1);
        check->has_descriptor = true;
    }
    return check->has_descriptor;
}

static void hang_up(struct check *check)
{
    stream_close(&check->stream, true);
    if (check->has_descriptor)
        descriptors_return(1);
    check->has_descriptor = false;
}

static void run_check(struct job *job)
{
    struct check *check = CONTAINER_OF(job, struct check, job);
    struct reactor *reactor = check->stream.reactor;
    if (reactor->now_ms >= check->next_ms && !take_descriptor(check))
        check->next_ms = reactor->now_ms + SHORTAGE_RETRY_MS;
    if (reactor->now_ms >= check->next_ms) {
        enum dial_result result =
            dialer_advance(&check->dialer, &check->stream, &check->timer, check->config);
        if (result == DIAL_PENDING)
            return;
        struct bytes header =
            proxy_header_local((enum proxy_protocol)check->config->send_proxy_protocol);
        if (result == DIAL_CONNECTED && header.size > 0) /* Else the upstream logs an error. */
            stream_write(&check->stream, header.data, header.size);
        hang_up(check);
        stream_init(&check->stream, reactor, job);
        check->dialer = (struct dialer){.upstream = check->dialer.upstream};
        check->next_ms = reactor->now_ms + (uint64_t)check->config->health_interval_ms;
        timer_cancel(reactor, &check->timer);
    }
    timer_fire_by(reactor, &check->timer, check->next_ms);
}

static struct health *start_checks(struct service_worker *service_worker)
{
    const struct service_config *config = service_worker->config;
    struct reactor *reactor = &service_worker->worker->loop->reactor;
    struct health *health = malloc(sizeof *health + config->upstreams.count * sizeof(struct check));
    if (!health) {
        log_error("%s: no health checks until the next reload: out of memory",
                  service_worker->service->name);
        return NULL;
    }
    health->config = config;
    service_config_retain(config);
    for (size_t i = 0; i < config->upstreams.count; i++) {
        struct check *check = &health->checks[i];
        *check = (struct check){.timer.job = &check->job, .config = config};
        job_init(&check->job, run_check);
        stream_init(&check->stream, reactor, &check->job);
        check->dialer.upstream = upstreams_take(
            service_worker->service, config->upstreams.items[i].text, UPSTREAM_FOR_CHECK);
        if (check->dialer.upstream)
            job_queue(reactor, &check->job);
    }
    return health;
}

static void stop_checks(struct health *health)
{
    for (size_t i = 0; i < health->config->upstreams.count; i++) {
        struct check *check = &health->checks[i];
        job_cancel(&check->job);
        timer_cancel(check->stream.reactor, &check->timer);
        hang_up(check);
        upstream_release(check->dialer.upstream, UPSTREAM_FOR_CHECK);
    }
    service_config_release(health->config);
    free(health);
}

void health_sync(struct service_worker *service_worker)
{
    struct health *health = service_worker->state;
    bool wanted =
        service_worker->config->health_interval_ms > 0 && service_worker->stage <= SERVICE_LISTED;
    if (health && (!wanted || health->config != service_worker->config)) {
        stop_checks(health);
        health = NULL;
    }
    service_worker->state = wanted && !health ? start_checks(service_worker) : health;
}
