#include "control/control.h"

#include <errno.h>
#include <stdlib.h>
#include <string.h>
#include <sysexits.h>
#include <unistd.h>

#include "base/clock.h"
#include "base/socket.h"
#include "base/thread.h"
#include "boss/boss.h"
#include "lifecycle/shutdown.h"
#include "lifecycle/stop.h"
#include "loop/call.h"

enum { CONNECTIONS_MAX = 16, TIMEOUT_MS = 5000, RETRY_MS = 100 };

static struct {
    control_command *run;
    struct job job;
    struct watch watch;
    struct timer retry;
    bool watched;
    _Atomic size_t connections;

    pthread_mutex_t lock;
    pthread_cond_t idle;
    size_t running;
} control = {.lock = PTHREAD_MUTEX_INITIALIZER, .idle = PTHREAD_COND_INITIALIZER};

/* ---- A connection's thread ---- */

static bool send_and_free(int fd, struct buffer *text)
{
    bool sent = !text->failed;
    while (sent && buffer_size(text) > 0) {
        ssize_t size = send(fd, buffer_data(text), buffer_size(text), MSG_NOSIGNAL);
        if (size >= 0)
            buffer_consume(text, (size_t)size);
        else
            sent = errno == EAGAIN && !socket_wait(fd, POLLOUT, -1, clock_now_ms() + TIMEOUT_MS);
    }
    buffer_free(text);
    return sent;
}

bool control_send_progress(struct reply *reply, const char *text)
{
    struct buffer line = {0};
    buffer_printf(&line, "progress %s\n", text);
    return send_and_free(reply->fd, &line);
}

static void label_lines(struct buffer *to, const char *label, const struct buffer *lines)
{
    const char *line = buffer_data(lines), *end = line + buffer_size(lines), *newline;
    for (; (newline = memchr(line, '\n', (size_t)(end - line))); line = newline + 1)
        buffer_printf(to, "%s %.*s\n", label, (int)(newline - line), line);
}

void control_send_warnings(struct reply *reply)
{
    struct buffer text = {0};
    label_lines(&text, "err", &reply->err);
    buffer_free(&reply->err);
    send_and_free(reply->fd, &text);
}

/* After a restart nobody answers until this process has gone, so lullctl is not asked to retry. */
int control_refer_to_successor(struct reply *reply)
{
    if (strcmp(stop_get().cause, "handover") == 0) {
        struct buffer line = {0};
        buffer_printf(&line, "retry upgraded\n");
        send_and_free(reply->fd, &line);
    }
    buffer_free(&reply->err);
    buffer_printf(&reply->err, "lulld has handed over to a new process meanwhile; try again\n");
    return EXIT_FAILURE;
}

static void send_reply(struct reply *reply, int status)
{
    struct buffer text = {0};
    if (reply->out.failed || reply->err.failed) {
        buffer_printf(&text, "err the daemon is out of memory\nexit %d\n", EXIT_FAILURE);
    } else {
        label_lines(&text, "out", &reply->out);
        label_lines(&text, "err", &reply->err);
        buffer_printf(&text, "exit %d\n", status);
    }
    buffer_free(&reply->out);
    buffer_free(&reply->err);
    send_and_free(reply->fd, &text);
}

static const char *read_request(int fd, char line[REQUEST_BYTES_MAX], struct request *request)
{
    uint64_t deadline_ms = clock_now_ms() + TIMEOUT_MS;
    char *newline = NULL;
    for (size_t size = 0; !newline; newline = memchr(line, '\n', size)) {
        if (size == REQUEST_BYTES_MAX)
            return "the request is too long";
        ssize_t count = socket_wait(fd, POLLIN, -1, deadline_ms) < 0
                            ? 0
                            : read(fd, line + size, REQUEST_BYTES_MAX - size);
        if (count <= 0)
            return "the request is unfinished";
        size += (size_t)count;
    }
    *newline = '\0';
    return line + strlen(line) < newline ? "the request holds a NUL" : request_parse(line, request);
}

static void count_running(bool running)
{
    pthread_mutex_lock(&control.lock);
    control.running = running ? control.running + 1 : control.running - 1;
    pthread_cond_broadcast(&control.idle);
    pthread_mutex_unlock(&control.lock);
}

static void *serve_connection(void *fd)
{
    boss_undo_batch_policy(); /* A successor that this thread starts would inherit the policy. */
    struct reply reply = {.fd = (int)(intptr_t)fd};
    char line[REQUEST_BYTES_MAX];
    struct request request;
    const char *problem = read_request(reply.fd, line, &request);
    if (problem) {
        buffer_printf(&reply.err, "%s\n", problem);
        send_reply(&reply, EX_USAGE);
    } else {
        count_running(true);
        send_reply(&reply, control.run(&request, &reply));
        count_running(false);
    }
    if (!reply.until_exit)
        close(reply.fd);
    control.connections--;
    return NULL;
}

/* Returns whether every command that was running has sent its reply. */
static bool wait_for_replies(uint64_t deadline_ms)
{
    pthread_mutex_lock(&control.lock);
    while (control.running > 0 && thread_wait(&control.idle, &control.lock, deadline_ms))
        continue;
    bool idle = control.running == 0;
    pthread_mutex_unlock(&control.lock);
    return idle;
}

/* ---- The boss's thread ---- */

static const char *start_connection(int fd)
{
    uid_t user = socket_peer_credentials(fd).uid;
    if (user != 0 && user != geteuid())
        return "only root and the daemon's own user may use this socket";
    /* NOLINTNEXTLINE(performance-no-int-to-ptr): the pointer only carries the number. */
    void *arg = (void *)(intptr_t)fd;
    if (++control.connections <= CONNECTIONS_MAX &&
        thread_start("control", serve_connection, arg) == 0)
        return NULL;
    control.connections--;
    return "too many sessions are open";
}

static void on_job(struct job *job)
{
    struct reactor *reactor = &boss_loop()->reactor;
    control.watched = control.watched || watch_start(reactor, &control.watch) == 0;
    int fd = accept4(control.watch.fd, NULL, NULL, SOCK_NONBLOCK | SOCK_CLOEXEC);
    if (fd < 0) {
        if (errno != EAGAIN || !control.watched)
            timer_fire_by(reactor, &control.retry, reactor->now_ms + RETRY_MS);
        return;
    }
    const char *refusal = start_connection(fd);
    if (refusal) { /* It fits in the socket's buffer, so this never waits. */
        struct reply reply = {.fd = fd};
        buffer_printf(&reply.err, "%s\n", refusal);
        send_reply(&reply, EXIT_FAILURE);
        close(fd);
    }
    job_queue(reactor, job);
}

static void begin(void *unused)
{
    (void)unused;
    job_init(&control.job, on_job);
    control.watch.job = control.retry.job = &control.job;
    job_queue(&boss_loop()->reactor, &control.job);
}

void control_start(int fd, control_command *run)
{
    shutdown_set_reply_wait(wait_for_replies);
    control.run = run;
    control.watch.fd = fd;
    loop_call(boss_loop(), begin, NULL, CLOCK_NEVER);
}
