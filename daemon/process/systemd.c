#include "process/systemd.h"

#include <errno.h>
#include <fcntl.h>
#include <inttypes.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <systemd/sd-daemon.h>
#include <unistd.h>

#include "base/clock.h"
#include "base/log.h"
#include "base/shortage.h"
#include "base/socket.h"
#include "base/thread.h"

#define LISTENER_PREFIX "lulld-listener-"
#define CARRIER_NAME "lulld-carrier"

enum {
    NOTICES_MAX = 8192,
    ROUTINE_NOTICES_MAX = 16,
    BARRIER_MS = 2000,
    CARRIER_BUFFER_BYTES = 16 * 1024 * 1024, /* The kernel gives at most net.core.wmem_max. */
};

/* systemd listens only to the main process. */
enum role { ROLE_SUCCESSOR, ROLE_MAIN, ROLE_FORMER };

/* One with no text is a barrier: it is done when systemd has dealt with all before it. */
struct notice {
    int fd;
    char text[320];
};

static struct {
    bool present;
    uint64_t watchdog_ms;
    systemd_relay *_Atomic relay;

    pthread_mutex_t lock;
    pthread_cond_t changed;
    enum role role;
    size_t first, unsent; /* Of the queue, with the one that is being sent. */
    bool barrier_passed;
} state = {.lock = PTHREAD_MUTEX_INITIALIZER, .changed = PTHREAD_COND_INITIALIZER};

/* Fixed in size, so that no notice needs memory: without READY or MAINPID, systemd would kill
 * lulld. */
static struct notice queue[NOTICES_MAX];

/* ---- The queue ---- */

static void post(size_t limit, int fd, const char *format, ...)
    __attribute__((format(printf, 3, 4)));

static void post(size_t limit, int fd, const char *format, ...)
{
    pthread_mutex_lock(&state.lock);
    if (state.present && state.role != ROLE_FORMER && state.unsent < limit) {
        struct notice *notice = &queue[(state.first + state.unsent++) % NOTICES_MAX];
        va_list arguments;
        va_start(arguments, format);
        vsnprintf(notice->text, sizeof notice->text, format, arguments);
        va_end(arguments);
        notice->fd = fd < 0 ? -1 : fcntl(fd, F_DUPFD_CLOEXEC, 0);
        pthread_cond_broadcast(&state.changed);
    }
    pthread_mutex_unlock(&state.lock);
}

/* As sd_notify_barrier(): systemd closes the pipe when it comes to this notice. */
static void relay_barrier(void)
{
    int ends[2];
    if (pipe2(ends, O_CLOEXEC) < 0)
        return;
    state.relay("BARRIER=1", ends[1]);
    close(ends[1]);
    socket_wait(ends[0], POLLHUP, -1, clock_now_ms() + BARRIER_MS);
    close(ends[0]);
}

static int send_notice(struct notice *notice)
{
    int result;
    do {
        result = notice->text[0]
                     ? sd_pid_notify_with_fds(0, false, notice->text, &notice->fd, notice->fd >= 0)
                     : sd_notify_barrier(false, (uint64_t)BARRIER_MS * 1000);
    } while (shortage_wait(result, CLOCK_NEVER));
    if (result < 0)
        log_warning("cannot notify systemd: %s", strerror(-result));
    if (state.relay && notice->text[0])
        state.relay(notice->text, notice->fd);
    else if (state.relay)
        relay_barrier();
    if (notice->fd >= 0)
        close(notice->fd);
    return result;
}

static void *send_notices(void *unused)
{
    pthread_mutex_lock(&state.lock);
    for (;;) {
        while (state.role == ROLE_SUCCESSOR || state.unsent == 0)
            pthread_cond_wait(&state.changed, &state.lock);
        struct notice *notice = &queue[state.first];
        pthread_mutex_unlock(&state.lock);
        int result = send_notice(notice);
        pthread_mutex_lock(&state.lock);
        state.barrier_passed |= !notice->text[0] && result >= 0;
        state.unsent--;
        state.first = state.unsent ? (state.first + 1) % NOTICES_MAX : 0; /* Touch few pages. */
        pthread_cond_broadcast(&state.changed);
    }
    return unused;
}

bool systemd_flush(uint64_t deadline_ms)
{
    pthread_mutex_lock(&state.lock);
    while (state.role != ROLE_SUCCESSOR && state.unsent > 0 &&
           thread_wait(&state.changed, &state.lock, deadline_ms))
        continue;
    bool flushed = state.role == ROLE_SUCCESSOR || state.unsent == 0;
    pthread_mutex_unlock(&state.lock);
    return flushed;
}

static bool pass_barrier(void)
{
    pthread_mutex_lock(&state.lock);
    state.barrier_passed = false;
    pthread_mutex_unlock(&state.lock);
    post(NOTICES_MAX, -1, "%s", "");
    systemd_flush(clock_now_ms() + BARRIER_MS);

    pthread_mutex_lock(&state.lock);
    bool passed = state.barrier_passed;
    pthread_mutex_unlock(&state.lock);
    return passed;
}

static void set_role(enum role role)
{
    pthread_mutex_lock(&state.lock);
    state.role = role;
    pthread_cond_broadcast(&state.changed);
    pthread_mutex_unlock(&state.lock);
}

/* ---- Starting ---- */

static void forget(const char *name)
{
    post(NOTICES_MAX, -1, "FDSTOREREMOVE=1\nFDNAME=%s", name);
}

int systemd_inherit(struct list *inherited)
{
    uint64_t watchdog_us = 0;
    state.present = getenv("NOTIFY_SOCKET") != NULL;
    if (sd_watchdog_enabled(false, &watchdog_us) > 0) {
        state.watchdog_ms = (watchdog_us + 999) / 1000;
        unsetenv("WATCHDOG_PID"); /* A successor takes the duty over. */
    }

    char **names = NULL;
    int carrier_fd = -1, count = sd_listen_fds_with_names(true, &names);
    if (count < 0)
        log_warning("cannot take the sockets that systemd passed: %s", strerror(-count));
    for (int i = 0; i < count; i++) {
        int fd = SD_LISTEN_FDS_START + i;
        bool stored = strncmp(names[i], LISTENER_PREFIX, strlen(LISTENER_PREFIX)) == 0;
        if (strcmp(names[i], CARRIER_NAME) == 0 && carrier_fd < 0) {
            carrier_fd = fd;
        } else if (listeners_add(inherited, fd, stored ? NULL : names[i]) < 0) {
            log_warning("systemd passed \"%s\", which is no TCP or unix stream listener", names[i]);
            forget(names[i]);
        }
        free(names[i]);
    }
    free(names);
    return carrier_fd;
}

bool systemd_is_present(void)
{
    return state.present;
}

uint64_t systemd_watchdog_ms(void)
{
    return state.watchdog_ms;
}

int systemd_start(bool is_main)
{
    set_role(is_main ? ROLE_MAIN : ROLE_SUCCESSOR);
    return state.present ? thread_start("systemd", send_notices, NULL) : 0;
}

void systemd_become_main(systemd_relay *relay)
{
    state.relay = relay;
    set_role(ROLE_MAIN);
}

/* ---- Notices ---- */

void systemd_ready(void)
{
    post(NOTICES_MAX, -1, "READY=1");
}

void systemd_reloading(void)
{
    post(NOTICES_MAX, -1, "RELOADING=1\nMONOTONIC_USEC=%" PRIu64, clock_now_us());
}

void systemd_stopping(void)
{
    post(NOTICES_MAX, -1, "STOPPING=1");
}

void systemd_feed_watchdog(void)
{
    post(ROUTINE_NOTICES_MAX, -1, "WATCHDOG=1");
}

void systemd_status(const char *text)
{
    post(ROUTINE_NOTICES_MAX, -1, "STATUS=%s", text);
}

void systemd_extend_timeout(uint64_t from_now_ms)
{
    post(ROUTINE_NOTICES_MAX, -1, "EXTEND_TIMEOUT_USEC=%" PRIu64, from_now_ms * 1000);
}

void systemd_promote(pid_t successor)
{
    post(NOTICES_MAX, -1, "MAINPID=%d", successor);
    pass_barrier();
}

void systemd_stop_notifying(void)
{
    set_role(ROLE_FORMER);
}

void systemd_pass_on(const char *text, int fd)
{
    post(NOTICES_MAX, fd, "%s", text);
}

/* ---- The store ---- */

void systemd_store_listener(const struct listener *listener)
{
    post(NOTICES_MAX, listener->watch.fd, "FDSTORE=1\nFDNAME=" LISTENER_PREFIX "%" PRIu64,
         listener->id);
}

void systemd_forget_listener(uint64_t id)
{
    post(NOTICES_MAX, -1, "FDSTOREREMOVE=1\nFDNAME=" LISTENER_PREFIX "%" PRIu64, id);
}

/*
 * It is stored while empty, because descriptors in flight count against a limit that would stop the
 * carrier too. If systemd does not keep it, then it has no reader, and sending to it fails.
 */
int systemd_store_carrier(void)
{
    int ends[2];
    if (socketpair(AF_UNIX, SOCK_SEQPACKET | SOCK_CLOEXEC, 0, ends) < 0)
        return -errno;
    setsockopt(ends[0], SOL_SOCKET, SO_SNDBUF, &(int){CARRIER_BUFFER_BYTES}, sizeof(int));
    post(NOTICES_MAX, ends[1], "FDSTORE=1\nFDPOLL=0\nFDNAME=" CARRIER_NAME);
    close(ends[1]);
    if (pass_barrier())
        return ends[0];
    close(ends[0]);
    systemd_forget_carrier();
    return -ETIMEDOUT;
}

void systemd_forget_carrier(void)
{
    forget(CARRIER_NAME);
}
