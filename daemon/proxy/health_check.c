#include "proxy/health_check.h"

#include <errno.h>
#include <stdlib.h>

#include "io/descriptors.h"
#include "protocol/proxy_header.h"
#include "protocol/readiness.h"
#include "proxy/server.h"
#include "proxy/settings.h"

enum { LINGER_MS = 250, CAUSE_SIZE = 64 };

struct check {
    struct list link;
    struct job job, *on_end;
    struct timer timer;
    struct outbound outbound;
    struct server *server; /* NULL once it has the result. */
    const struct service_config *config;
    enum { CHECK_CONNECTING, CHECK_ASKING, CHECK_LINGERING } step;
    uint64_t deadline_ms;
    size_t answer_size;
    char answer[READINESS_ANSWER_BYTES];
};

static void leave_server(struct check *check, bool has_result, const char *cause)
{
    struct pool *pool = check->server->upstream->pool;
    pthread_mutex_lock(&pool->lock);
    check->server->checking = false;
    if (has_result)
        server_note_check(check->server, cause);
    pthread_mutex_unlock(&pool->lock);
    check->server = NULL;
}

static void destroy(struct check *check)
{
    if (check->server)
        leave_server(check, false, NULL);
    list_remove(&check->link);
    job_cancel(&check->job);
    timer_cancel(check->outbound.stream.reactor, &check->timer);
    stream_close(&check->outbound.stream, true);
    descriptors_return(1);
    service_config_release(check->config);
    free(check);
}

/* After an answer it reads on for a moment, since the server would log a reset. */
static void conclude(struct check *check, const char *cause)
{
    struct stream *stream = &check->outbound.stream;
    leave_server(check, true, cause);
    job_queue(stream->reactor, check->on_end);
    check->step = CHECK_LINGERING;
    check->deadline_ms = check->answer_size > 0 ? stream->reactor->now_ms + LINGER_MS : 0;
}

static void connect_and_ask(struct check *check)
{
    const struct proxy_settings *settings = proxy_settings_of(check->config);
    struct stream *stream = &check->outbound.stream;
    struct outbound_options options = {.connect_timeout_ms =
                                           (uint64_t)settings->connect_timeout_ms};
    int result =
        outbound_connect(&check->outbound, &check->server->address, options, &check->timer);
    if (result < 0) {
        if (result != -EINPROGRESS)
            conclude(check, strerror(-result));
        return;
    }

    /* An upstream that expects a PROXY header would log an error without one. */
    struct bytes header = proxy_header_local((enum proxy_protocol)settings->send_proxy_protocol);
    stream_queue(stream, header.data, header.size);
    if (proxy_checks_by_asking(settings)) {
        bool is_unix = check->server->address.any.sa_family == AF_UNIX;
        readiness_put_question((enum protocol)settings->protocol,
                               is_unix ? "localhost" : upstream_text(check->server->upstream),
                               settings->health_path, &stream->output);
        check->step = CHECK_ASKING;
        check->deadline_ms = stream->reactor->now_ms + options.connect_timeout_ms;
    } else {
        conclude(check, NULL);
    }
}

static void read_answer(struct check *check)
{
    struct stream *stream = &check->outbound.stream;
    char cause[CAUSE_SIZE];
    for (size_t size = 1; size > 0 && check->answer_size < sizeof check->answer;
         check->answer_size += size)
        size = stream_read(stream, check->answer + check->answer_size,
                           sizeof check->answer - check->answer_size);
    enum readiness readiness = readiness_read_answer(
        (enum protocol)proxy_settings_of(check->config)->protocol,
        (struct bytes){check->answer, check->answer_size}, cause, sizeof cause);
    if (readiness != READINESS_UNDECIDED)
        conclude(check, readiness == READINESS_READY ? NULL : cause);
    else if (stream->input_ended)
        conclude(check, "it closed the connection without answering the check");
    else if (stream->reactor->polled_ms >= check->deadline_ms)
        conclude(check, "it did not answer the check within connect_timeout");
}

static void run(struct job *job)
{
    struct check *check = CONTAINER_OF(job, struct check, job);
    struct stream *stream = &check->outbound.stream;
    if (check->step == CHECK_CONNECTING)
        connect_and_ask(check);
    if (check->step == CHECK_CONNECTING)
        return;
    stream_flush(stream);
    if (check->step == CHECK_ASKING)
        read_answer(check);
    if (check->step == CHECK_LINGERING && check->answer_size > 0) {
        stream_end_output(stream);
        stream_discard(stream, check->answer, sizeof check->answer);
    }
    if (check->step == CHECK_LINGERING &&
        (stream->input_ended || stream->reactor->now_ms >= check->deadline_ms))
        destroy(check);
    else
        timer_fire_by(stream->reactor, &check->timer, check->deadline_ms);
}

/* Checks may dip into the reserve of descriptors, so they go on when clients have all the rest. */
bool health_check_start(struct server *server, const struct service_worker *service_worker,
                        struct list *running, struct job *on_end)
{
    struct reactor *reactor = &service_worker->worker->loop->reactor;
    struct check *check = descriptors_are_short() ? NULL : malloc(sizeof *check);
    if (!check)
        return false;
    *check = (struct check){.on_end = on_end,
                            .timer.job = &check->job,
                            .server = server,
                            .config = service_worker->config};
    descriptors_take(1);
    service_config_retain(check->config);
    server->checking = true;
    list_append(running, &check->link);
    job_init(&check->job, run);
    outbound_init(&check->outbound, reactor, &check->job);
    job_queue(reactor, &check->job);
    return true;
}

void health_checks_cancel(struct list *running)
{
    for (struct list *link; (link = list_pop(running));)
        destroy(CONTAINER_OF(link, struct check, link));
}
