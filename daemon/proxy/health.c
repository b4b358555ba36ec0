#include "proxy/health.h"

#include <errno.h>
#include <stdlib.h>

#include "base/log.h"
#include "io/descriptors.h"
#include "protocol/proxy_header.h"
#include "proxy/settings.h"
#include "proxy/upstream.h"

enum { SHORTAGE_RETRY_MS = 100 };

struct check {
    struct job job;
    struct timer timer;
    struct outbound outbound;
    struct upstream *upstream;
    const struct service_config *config;
    uint64_t next_ms;
    bool has_descriptor;
};

struct health {
    const struct service_config *config;
    size_t count;
    struct check checks[]; /* One for each of its upstreams. */
};

/* Checks may dip into the reserve of descriptors, so they go on when clients have all the rest. */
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
    stream_close(&check->outbound.stream, true);
    if (check->has_descriptor)
        descriptors_return(1);
    check->has_descriptor = false;
}

static void run_check(struct job *job)
{
    struct check *check = CONTAINER_OF(job, struct check, job);
    const struct proxy_settings *settings = proxy_settings_of(check->config);
    struct reactor *reactor = check->outbound.stream.reactor;
    if (reactor->now_ms >= check->next_ms && !take_descriptor(check))
        check->next_ms = reactor->now_ms + SHORTAGE_RETRY_MS;
    if (reactor->now_ms >= check->next_ms) {
        int result =
            upstream_connect(check->upstream, &check->outbound, check->config, &check->timer);
        if (result == -EINPROGRESS)
            return;
        /* An upstream that expects a PROXY header would log an error without one. */
        struct bytes header =
            proxy_header_local((enum proxy_protocol)settings->send_proxy_protocol);
        if (result == 0 && header.size > 0)
            stream_write(&check->outbound.stream, header.data, header.size);
        hang_up(check);
        outbound_init(&check->outbound, reactor, job);
        check->next_ms = reactor->now_ms + (uint64_t)settings->health_interval_ms;
        timer_cancel(reactor, &check->timer);
    }
    timer_fire_by(reactor, &check->timer, check->next_ms);
}

static struct health *start_checks(struct service_worker *service_worker)
{
    const struct service_config *config = service_worker->config;
    struct reactor *reactor = &service_worker->worker->loop->reactor;
    struct targets upstreams = proxy_upstreams(config);
    struct health *health = malloc(sizeof *health + upstreams.count * sizeof(struct check));
    if (!health) {
        log_error("%s: no health checks until the next reload: out of memory",
                  service_worker->service->name);
        return NULL;
    }
    *health = (struct health){config, upstreams.count};
    service_config_retain(config);
    for (size_t i = 0; i < upstreams.count; i++) {
        struct check *check = &health->checks[i];
        *check = (struct check){.timer.job = &check->job, .config = config};
        job_init(&check->job, run_check);
        outbound_init(&check->outbound, reactor, &check->job);
        check->upstream =
            upstreams_take(service_worker->service, upstreams.items[i].text, UPSTREAM_FOR_CHECK);
        if (check->upstream)
            job_queue(reactor, &check->job);
    }
    return health;
}

static void stop_checks(struct health *health)
{
    for (size_t i = 0; i < health->count; i++) {
        struct check *check = &health->checks[i];
        job_cancel(&check->job);
        timer_cancel(check->outbound.stream.reactor, &check->timer);
        hang_up(check);
        upstream_release(check->upstream, UPSTREAM_FOR_CHECK);
    }
    service_config_release(health->config);
    free(health);
}

void health_sync(struct service_worker *service_worker)
{
    struct health *health = service_worker->state;
    bool wanted = proxy_settings_of(service_worker->config)->health_interval_ms > 0 &&
                  service_worker->stage <= SERVICE_LISTED;
    if (health && (!wanted || health->config != service_worker->config)) {
        stop_checks(health);
        health = NULL;
    }
    service_worker->state = wanted && !health ? start_checks(service_worker) : health;
}
