#include "handover/reporter.h"

#include <errno.h>
#include <string.h>
#include <unistd.h>

#include "base/socket.h"
#include "base/thread.h"
#include "channel/kill.h"
#include "channel/listing.h"
#include "channel/overview.h"
#include "handover/export.h"
#include "handover/predecessor.h"
#include "handover/process_state.h"
#include "service/stats.h"

enum {
    INTERVAL_MS = 250,
    WORKER_TIMEOUT_MS = 100, /* These two are well below the successor's own timeout. */
    PREDECESSOR_TIMEOUT_MS = 500,
    LAST_MESSAGE_MS = 5000, /* Only reached if a dead successor left a child with the wire. */
};

static struct {
    pthread_mutex_t lock; /* Held while counts are being sent, so that each goes once. */
    pthread_cond_t changed;
    struct wire wire; /* It never waits, in case the successor has stopped reading. */
    bool listening, finished, has_report;
    struct reporter_hooks hooks;
    struct buffer last_state;
    struct report report;
} state = {.lock = PTHREAD_MUTEX_INITIALIZER, .changed = PTHREAD_COND_INITIALIZER, .wire.fd = -1};

/* ---- Under the lock ---- */

static int send_counts(const struct wire *wire, bool even_if_none)
{
    struct batch counts = {0};
    process_state_put_counts(&counts.records);
    bool has_none = buffer_size(&counts.records) == 0 && !counts.records.failed;
    int result = has_none && !even_if_none ? 0 : wire_send_once(wire, MESSAGE_COUNTS, &counts);
    if (result == 0)
        stats_confirm_gains();
    return result;
}

static bool is_same(const struct buffer *a, const struct buffer *b)
{
    return buffer_size(a) == buffer_size(b) &&
           memcmp(buffer_data(a), buffer_data(b), buffer_size(a)) == 0;
}

/* The counts go ahead of the state, so that a channel which has ended is always in one of them. */
static void send_state(uint64_t asked_us, const struct buffer *rows, struct buffer *snapshot)
{
    if (send_counts(&state.wire, false) < 0 || (!asked_us && is_same(snapshot, &state.last_state)))
        return;
    struct batch batch = {0};
    field_put_number(&batch.records, TAG_ASKED_US, asked_us);
    field_put_number(&batch.records, TAG_HAS_ROWS, rows != NULL);
    if (rows)
        field_put_bytes(&batch.records, TAG_ROWS, buffer_bytes(rows));
    field_put_bytes(&batch.records, TAG_SNAPSHOT, buffer_bytes(snapshot));
    batch.records.failed |= snapshot->failed || (rows && rows->failed);
    if (wire_send_once(&state.wire, MESSAGE_STATE, &batch) == 0) {
        struct buffer earlier = state.last_state;
        state.last_state = *snapshot;
        *snapshot = earlier;
    }
}

/* ---- The reporter's thread ---- */

/* `asked_us` is when this process began to answer a question, or 0 if nobody asked. */
static void report_state(uint64_t asked_us, const struct buffer *rows)
{
    struct snapshot snapshot = {0};
    struct buffer records = {0};
    overview_take(&snapshot);
    snapshot_add_process(&snapshot, (struct process_row){getpid(), services_open(), true});
    snapshot_put(&records, &snapshot);
    snapshot_free(&snapshot);

    pthread_mutex_lock(&state.lock);
    if (!state.finished)
        send_state(asked_us, rows, &records);
    pthread_mutex_unlock(&state.lock);
    buffer_free(&records);
}

static void answer(bool with_rows)
{
    uint64_t asked_us = clock_now_us();
    struct buffer rows = {0};
    if (with_rows)
        listing_collect(&rows, WORKER_TIMEOUT_MS);
    export_catch_up(clock_now_ms() + WORKER_TIMEOUT_MS);
    predecessor_ask(with_rows ? &rows : NULL, PREDECESSOR_TIMEOUT_MS);
    report_state(asked_us, with_rows ? &rows : NULL);
    buffer_free(&rows);
}

static void receive_question(struct record record, bool with_rows)
{
    uint64_t id = field_get_number(&record, TAG_KILL_ID, UINT64_MAX);
    if (id) {
        kill_channel(id, WORKER_TIMEOUT_MS);
        predecessor_kill_channel(id);
    }
    answer(with_rows);
}

static void receive_stop(struct record record)
{
    struct drain_params drain = {.start_ms = field_get_number(&record, TAG_START_MS, INT64_MAX)};
    drain.quiet_period_ms = field_get_number(&record, TAG_QUIET_PERIOD_MS, UINT32_MAX);
    drain.timeout_ms = field_get_number(&record, TAG_TIMEOUT_MS, UINT32_MAX);
    drain.spread_ms = field_get_number(&record, TAG_SPREAD_MS, UINT32_MAX);
    if (!record.failed)
        state.hooks.on_stop(drain);
}

static void receive_notice(const struct batch *batch)
{
    char text[PIPE_BUF];
    struct record record = record_of(&batch->records);
    field_get_text(&record, TAG_TEXT, text, sizeof text);
    if (!record.failed)
        state.hooks.on_notice(text, batch->fd_count > 0 ? batch->fds[0] : -1);
}

static void receive_report(struct record record)
{
    pthread_mutex_lock(&state.lock);
    report_get(&record, &state.report);
    state.has_report = !record.failed;
    pthread_cond_broadcast(&state.changed);
    pthread_mutex_unlock(&state.lock);
}

/* Returns false once the successor has gone. */
static bool receive_or_report(void)
{
    struct batch batch = {0};
    struct wire wire = wire_until(&state.wire, clock_now_ms() + INTERVAL_MS);
    int message = wire_receive(&wire, 0, &batch);
    if (message == MESSAGE_ASK_STATE || message == MESSAGE_ASK_CHANNELS)
        receive_question(record_of(&batch.records), message == MESSAGE_ASK_CHANNELS);
    else if (message == MESSAGE_STOP)
        receive_stop(record_of(&batch.records));
    else if (message == MESSAGE_NOTIFY)
        receive_notice(&batch);
    else if (message == MESSAGE_REPORT)
        receive_report(record_of(&batch.records));
    batch_discard(&batch);

    /* This end may have been shut for reading only; see receive_taken() in sender.c. */
    if (message == -EPIPE && socket_wait(wire.fd, POLLHUP, -1, wire.deadline_ms) == 0)
        return false;
    if (message < 0)
        report_state(0, NULL);
    return true;
}

static void set_listening(bool listening)
{
    pthread_mutex_lock(&state.lock);
    state.listening = listening;
    pthread_cond_broadcast(&state.changed);
    pthread_mutex_unlock(&state.lock);
}

static void *run_reporter(void *unused)
{
    answer(false);
    while (receive_or_report())
        continue;
    set_listening(false);
    return unused;
}

/* ---- Other threads ---- */

int reporter_send_counts(const struct wire *wire)
{
    pthread_mutex_lock(&state.lock);
    int result = send_counts(wire, true);
    pthread_mutex_unlock(&state.lock);
    return result;
}

void reporter_start(const struct wire *wire, const struct reporter_hooks *hooks)
{
    pthread_mutex_lock(&state.lock);
    state.wire = wire_until(wire, 0);
    if (wire_has_reports(wire) && hooks) {
        state.hooks = *hooks;
        state.listening = thread_start("reporter", run_reporter, NULL) == 0;
    }
    pthread_mutex_unlock(&state.lock);
}

static void send_finished(const struct report *report, bool stays)
{
    struct snapshot left = {0};
    overview_take(&left);
    overview_count_as_cut(&left);
    snapshot_free(&left);

    /* If the counts cannot be sent, neither is FINISHED, so the successor reports a loss. */
    if (send_counts(&state.wire, true) == 0 && wire_has_reports(&state.wire)) {
        struct batch batch = {0};
        field_put_number(&batch.records, TAG_STAYS, stays);
        field_put_number(&batch.records, TAG_TASKS_DROPPED, report->tasks_dropped);
        field_put_number(&batch.records, TAG_STUCK, report->stuck);
        wire_send_once(&state.wire, MESSAGE_FINISHED, &batch);
    } else if (stays) {
        shutdown(state.wire.fd, SHUT_RDWR);
    }
}

void reporter_finish(const struct report *report, bool stays)
{
    pthread_mutex_lock(&state.lock);
    state.finished = true;
    if (state.wire.fd >= 0)
        send_finished(report, stays);
    pthread_mutex_unlock(&state.lock);
}

void reporter_send_lost_lines(uint64_t count)
{
    pthread_mutex_lock(&state.lock);
    if (wire_has_reports(&state.wire) && count > 0) {
        struct batch batch = {0};
        field_put_number(&batch.records, TAG_LOST_LINES, count);
        wire_send_once(&state.wire, MESSAGE_LOG_LOST, &batch);
    }
    pthread_mutex_unlock(&state.lock);
}

const struct report *reporter_successors_report(void)
{
    uint64_t deadline_ms = clock_now_ms() + LAST_MESSAGE_MS;
    pthread_mutex_lock(&state.lock);
    while (state.listening && !state.has_report &&
           thread_wait(&state.changed, &state.lock, deadline_ms))
        continue;
    const struct report *report = state.has_report ? &state.report : NULL;
    pthread_mutex_unlock(&state.lock);
    return report;
}
