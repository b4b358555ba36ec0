#include "handover/predecessor.h"

#include <errno.h>
#include <fcntl.h>
#include <signal.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/syscall.h>
#include <unistd.h>

#include "base/fd.h"
#include "base/shortage.h"
#include "base/socket.h"
#include "base/thread.h"
#include "channel/overview.h"
#include "handover/import.h"
#include "handover/incoming.h"
#include "service/earlier.h"

enum { ORPHAN_POLL_MS = 100 };

static struct {
    pthread_mutex_t lock;
    pthread_cond_t changed;
    struct wire wire; /* Its fd may become an orphan's pidfd, and is -1 once all have gone. */
    pid_t pid;
    bool reports;
    bool draining; /* Until FINISHED, or until it has gone. */
    bool awaited;  /* Until it has gone, or has said that it stays. */
    bool knows_deadline;
    uint64_t state_us, rows_us; /* When it began to gather the latest of each that was asked for. */
    struct buffer rows;
    size_t rows_wanted;
    void (*on_message)(void);
} state = {.lock = PTHREAD_MUTEX_INITIALIZER, .changed = PTHREAD_COND_INITIALIZER, .wire.fd = -1};

/* ---- Its thread ---- */

/* The services that late channels belong to must last, even if a reload removes them. */
static struct service *held_services[SERVICES_MAX];
static size_t held_count;

static void hold(void)
{
    SERVICES_EACH (service)
        if (service->stage == SERVICE_LISTED && service_enter(service))
            held_services[held_count++] = service;
    group_hold(&workers.group);
}

static void let_go(void)
{
    while (held_count > 0)
        service_leave(held_services[--held_count]);
    pthread_mutex_lock(&state.lock);
    bool held_workers = state.awaited;
    state.awaited = false;
    pthread_cond_broadcast(&state.changed);
    pthread_mutex_unlock(&state.lock);
    if (held_workers)
        group_release(&workers.group);
}

static void publish(struct snapshot *snapshot)
{
    earlier_set(snapshot);
    services_announce_drained();
    latch_trip(&services_open_changed);
}

static void receive_state(struct record record)
{
    uint64_t asked_us = field_get_number(&record, TAG_ASKED_US, UINT64_MAX);
    bool has_rows = field_get_number(&record, TAG_HAS_ROWS, 1);
    struct bytes rows = field_get_bytes(&record, TAG_ROWS);
    struct record inner = {.rest = field_get_bytes(&record, TAG_SNAPSHOT)};
    struct snapshot snapshot = {0};
    snapshot_get(&inner, &snapshot);
    if (record.failed || inner.failed || snapshot.failed) {
        snapshot_free(&snapshot);
        return;
    }
    /* Under the lock, so that predecessor_ask() cannot time out and mark this one incomplete. */
    pthread_mutex_lock(&state.lock);
    publish(&snapshot);
    state.state_us = MAX(state.state_us, asked_us);
    if (has_rows && state.rows_wanted > 0) {
        buffer_free(&state.rows);
        buffer_append(&state.rows, rows.data, rows.size);
        state.rows_us = asked_us;
    }
    pthread_cond_broadcast(&state.changed);
    pthread_mutex_unlock(&state.lock);
}

static void end_draining(void)
{
    publish(&(struct snapshot){0});
    pthread_mutex_lock(&state.lock);
    state.draining = false;
    pthread_cond_broadcast(&state.changed);
    pthread_mutex_unlock(&state.lock);
}

static void receive_finished(struct record record)
{
    bool stays = field_get_number(&record, TAG_STAYS, 1);
    struct earlier_losses losses = {.tasks_dropped =
                                        field_get_number(&record, TAG_TASKS_DROPPED, INT64_MAX)};
    losses.failures = field_get_number(&record, TAG_STUCK, 1) || record.failed;
    earlier_add_losses(losses);
    end_draining();
    if (stays)
        let_go();
}

static void count_failure(void)
{
    earlier_add_losses((struct earlier_losses){.failures = 1});
}

static bool has_become_pid1(pid_t pid)
{
    char path[32], name[sizeof PID1_NAME] = "";
    snprintf(path, sizeof path, "/proc/%d/cmdline", pid);
    FILE *file = fopen(path, "re");
    if (!file)
        return false;
    bool stays_as_parent = fgets(name, sizeof name, file) && strcmp(name, PID1_NAME) == 0;
    fclose(file);
    return stays_as_parent;
}

/* An orphan is a process whose successor has died. Only its exit can still be seen. */
static void await_orphan(pid_t pid, int fd)
{
    log_warning("an earlier process, %d, still drains, and can no longer report", pid);
    pthread_mutex_lock(&state.lock);
    state.pid = pid;
    state.reports = state.knows_deadline = false;
    dup3(fd, state.wire.fd, O_CLOEXEC);
    pthread_mutex_unlock(&state.lock);
    while (socket_wait(fd, POLLIN, -1, clock_now_ms() + ORPHAN_POLL_MS) == -ETIMEDOUT &&
           !has_become_pid1(pid))
        continue;
    fd_close_uninstrumented(fd);
    count_failure();
}

/* They are listed oldest first, and each waits for those before it, unless it dies too. */
static void await_orphans(const struct snapshot *last, pid_t dead)
{
    int *fds = calloc(last->process_count + 1, sizeof *fds);
    for (size_t i = 0; fds && i < last->process_count; i++) { /* Before a pid can be used again. */
        pid_t pid = last->processes[i].pid;
        fds[i] = pid == dead ? -1 : (int)syscall(SYS_pidfd_open, pid, 0);
        if (fds[i] < 0 && pid != dead && errno != ESRCH)
            log_error("cannot follow an earlier process, %d; a stop will not wait for it", pid);
    }
    for (size_t i = last->process_count; fds && i-- > 0;) {
        if (fds[i] >= 0) {
            earlier_keep_oldest(i + 1);
            await_orphan(last->processes[i].pid, fds[i]);
        }
    }
    free(fds);
}

static void account_for_death(void)
{
    struct snapshot last = {0};
    pid_t dead = state.pid;
    earlier_add_to(&last);
    log_error("the previous process, %d, ended without a report; the %zu channels that it last "
              "answered for count as cut",
              dead, snapshot_channels(&last));
    count_failure();
    await_orphans(&last, dead);
    overview_count_as_cut(&last);
    snapshot_free(&last);
}

/* Returns whether its final message came: FINISHED, or in format 1 a COUNTS. */
static bool receive_all(struct wire *wire)
{
    struct list imported = LIST_INIT(imported);
    bool finished = false;
    int message;
    do {
        struct buffer records = {0};
        socket_wait(wire->fd, POLLIN, -1, wire->deadline_ms);
        state.on_message();
        message = incoming_receive(wire, false, &imported, &records);
        import_adopt(&imported);
        if (message == MESSAGE_STATE && !finished)
            receive_state(record_of(&records));
        else if (message == MESSAGE_FINISHED && !finished)
            receive_finished(record_of(&records));
        finished |= message == (state.reports ? MESSAGE_FINISHED : MESSAGE_COUNTS);
        if (message < 0 && message != -EPIPE && message != -ETIMEDOUT)
            count_failure();
        buffer_free(&records);
    } while (incoming_may_continue(message));
    return finished;
}

static void follow(uint64_t deadline_ms)
{
    struct wire wire = wire_until(&state.wire, deadline_ms);
    bool finished = receive_all(&wire);
    shutdown(wire.fd, SHUT_RD); /* If it is still there, it now drains what it would have sent. */
    if (socket_wait(wire.fd, POLLHUP, -1, deadline_ms) < 0)
        log_error("cannot follow the previous process, %d; a stop will not wait for it", state.pid);
    else if (!finished)
        account_for_death();
    end_draining();

    pthread_mutex_lock(&state.lock);
    close(state.wire.fd);
    state.wire.fd = -1;
    pthread_mutex_unlock(&state.lock);
    let_go();
}

static void *run_follower(void *unused)
{
    follow(CLOCK_NEVER);
    return unused;
}

void predecessor_start(const struct wire *wire, pid_t pid, void (*on_message)(void))
{
    struct snapshot unknown = {0};
    snapshot_add_process(&unknown, (struct process_row){.pid = pid});
    publish(&unknown);
    hold();

    pthread_mutex_lock(&state.lock);
    state.wire = wire_until(wire, 0);
    state.pid = pid;
    state.reports = wire_has_reports(wire);
    state.on_message = on_message;
    state.draining = state.awaited = true;
    pthread_mutex_unlock(&state.lock);

    int result;
    uint64_t deadline_ms = shortage_deadline_ms();
    while ((result = thread_start("predecessor", run_follower, NULL)) < 0 &&
           shortage_wait(-ENOMEM, deadline_ms))
        continue;
    if (result < 0) {
        shutdown(wire->fd, SHUT_RD);
        follow(0);
    }
}

/* ---- Other threads ---- */

/* Under the lock. It fails if the wire is full, rather than wait for a process that has halted. */
static int send_now(enum message message, struct batch *batch)
{
    if (state.wire.fd >= 0 && state.reports)
        return wire_send_once(&state.wire, message, batch);
    buffer_free(&batch->records);
    return -ENOTCONN;
}

void predecessor_ask(struct buffer *rows, uint64_t timeout_ms)
{
    uint64_t asked_us = clock_now_us(), deadline_ms = clock_now_ms() + timeout_ms;
    const uint64_t *answered_us = rows ? &state.rows_us : &state.state_us;
    pthread_mutex_lock(&state.lock);
    state.rows_wanted += rows != NULL;
    int result = send_now(rows ? MESSAGE_ASK_CHANNELS : MESSAGE_ASK_STATE, &(struct batch){0});
    /* -EPIPE mostly means that it has just gone, and its last messages are yet to be read. */
    while ((result == 0 || result == -EPIPE) && state.draining && *answered_us < asked_us &&
           thread_wait(&state.changed, &state.lock, deadline_ms))
        continue;

    if (state.draining && *answered_us < asked_us) {
        earlier_mark_incomplete();
    } else if (state.draining && rows) {
        buffer_append(rows, buffer_data(&state.rows), buffer_size(&state.rows));
        rows->failed |= state.rows.failed;
    }
    if (rows && --state.rows_wanted == 0)
        buffer_free(&state.rows);
    pthread_mutex_unlock(&state.lock);
}

void predecessor_kill_channel(uint64_t id)
{
    struct batch batch = {0};
    field_put_number(&batch.records, TAG_KILL_ID, id);
    pthread_mutex_lock(&state.lock);
    send_now(MESSAGE_ASK_STATE, &batch);
    pthread_mutex_unlock(&state.lock);
}

void predecessor_shorten_drain(struct drain_params drain)
{
    struct batch batch = {0};
    field_put_number(&batch.records, TAG_START_MS, drain.start_ms);
    field_put_number(&batch.records, TAG_QUIET_PERIOD_MS, drain.quiet_period_ms);
    field_put_number(&batch.records, TAG_TIMEOUT_MS, drain.timeout_ms);
    field_put_number(&batch.records, TAG_SPREAD_MS, drain.spread_ms);
    pthread_mutex_lock(&state.lock);
    state.knows_deadline = send_now(MESSAGE_STOP, &batch) == 0;
    pthread_mutex_unlock(&state.lock);
}

/* While its end of the wire is open it is alive, so the pid is still its own. */
void predecessor_cut(void)
{
    pthread_mutex_lock(&state.lock);
    if (state.draining && !state.knows_deadline && state.pid > 0 &&
        socket_wait(state.wire.fd, POLLHUP, -1, 0) == -ETIMEDOUT) {
        log_error("the previous process, %d, had not finished, and was told to cut", state.pid);
        count_failure(); /* Its last counts may leave out services that it had removed. */
        kill(state.pid, SIGQUIT);
    }
    pthread_mutex_unlock(&state.lock);
}

bool predecessor_wait(uint64_t deadline_ms)
{
    pthread_mutex_lock(&state.lock);
    while (state.awaited && thread_wait(&state.changed, &state.lock, deadline_ms))
        continue;
    bool done = !state.awaited;
    pthread_mutex_unlock(&state.lock);
    return done;
}

pid_t predecessor_draining(void)
{
    pthread_mutex_lock(&state.lock);
    pid_t pid = state.draining ? state.pid : 0;
    pthread_mutex_unlock(&state.lock);
    return pid;
}

int predecessor_relay_notice(const char *text, int fd)
{
    struct batch batch = {.fds = {fd}, .fd_count = fd >= 0};
    field_put_text(&batch.records, TAG_TEXT, text);
    pthread_mutex_lock(&state.lock);
    int result = send_now(MESSAGE_NOTIFY, &batch);
    pthread_mutex_unlock(&state.lock);
    return result;
}

void predecessor_send_report(const struct report *report)
{
    struct batch batch = {0};
    report_put(&batch.records, report);
    pthread_mutex_lock(&state.lock);
    send_now(MESSAGE_REPORT, &batch);
    pthread_mutex_unlock(&state.lock);
}
