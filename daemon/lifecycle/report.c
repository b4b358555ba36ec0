#include "lifecycle/report.h"

#include <inttypes.h>
#include <stdio.h>
#include <string.h>
#include <sysexits.h>

#include "base/clock.h"
#include "base/log.h"
#include "base/thread.h"
#include "channel/overview.h"
#include "service/earlier.h"
#include "service/stats.h"
#include "service/worker.h"

enum figure {
    ELAPSED_MS,
    CHANNELS_CLOSED,
    CLOSED_ON_SILENCE,
    CHANNELS_CUT,
    BYTES_UNSENT,
    BYTES_REFUSED,
    TASKS_RUN,
    TASKS_DROPPED,
    CLOSED_ON_GUESS,
    CHANNELS_NO_UPSTREAM,
    FIGURES,
};

static const char *const figure_names[FIGURES] = {
    "elapsed_ms",      "channels_closed",     "closed_on_silence", "channels_cut",
    "bytes_unsent",    "bytes_refused",       "tasks_run",         "tasks_dropped",
    "closed_on_guess", "channels_no_upstream"};

static struct {
    _Atomic int given_status;
    atomic_bool stuck;
    const char *_Atomic reason;

    pthread_mutex_t lock;
    pthread_cond_t changed;
    bool begun, published;
    uint64_t at_start[FIGURES], failures_at_start;
    struct report report;
} state = {.given_status = -1,
           .reason = "timeout",
           .lock = PTHREAD_MUTEX_INITIALIZER,
           .changed = PTHREAD_COND_INITIALIZER};

void report_give_status(int status)
{
    atomic_compare_exchange_strong(&state.given_status, &(int){-1}, status & UINT8_MAX);
}

void report_set_reason(const char *reason)
{
    state.reason = reason;
}

void report_stuck(const char *format, ...)
{
    char text[REPORT_TEXT_SIZE];
    va_list arguments;
    va_start(arguments, format);
    vsnprintf(text, sizeof text, format, arguments);
    va_end(arguments);
    log_event(LOG_LEVEL_ERROR, "stuck: %s", text);
    state.stuck = true;
}

static void count(uint64_t figures[FIGURES])
{
    struct totals totals = stats_of_process();
    figures[CHANNELS_CLOSED] = totals.values[COUNTER_CLOSED];
    figures[CLOSED_ON_SILENCE] = totals.values[COUNTER_CLOSED_ON_SILENCE];
    figures[CHANNELS_CUT] = totals.values[COUNTER_CUT];
    figures[BYTES_UNSENT] = totals.values[COUNTER_BYTES_UNSENT];
    figures[BYTES_REFUSED] = totals.values[COUNTER_BYTES_REFUSED];
    figures[CLOSED_ON_GUESS] = totals.values[COUNTER_CLOSED_ON_GUESS];
    figures[CHANNELS_NO_UPSTREAM] = totals.values[COUNTER_NO_UPSTREAM];
    figures[TASKS_RUN] = 0;
    figures[TASKS_DROPPED] = earlier_losses().tasks_dropped;
    for (size_t i = 0; i < workers.group.count; i++) {
        figures[TASKS_RUN] += workers.group.loops[i].tasks_run;
        figures[TASKS_DROPPED] += workers.group.loops[i].tasks_dropped;
    }
}

void report_begin(void)
{
    pthread_mutex_lock(&state.lock);
    if (!state.begun) {
        count(state.at_start);
        state.failures_at_start = earlier_losses().failures;
    }
    state.begun = true;
    pthread_mutex_unlock(&state.lock);
}

void report_end_delay(void)
{
    static const enum figure ordinary[] = {CHANNELS_CLOSED, CLOSED_ON_SILENCE, BYTES_REFUSED,
                                           TASKS_RUN, CHANNELS_NO_UPSTREAM};
    uint64_t figures[FIGURES];
    pthread_mutex_lock(&state.lock);
    count(figures);
    for (size_t i = 0; i < COUNT_OF(ordinary); i++)
        state.at_start[ordinary[i]] = figures[ordinary[i]];
    pthread_mutex_unlock(&state.lock);
}

/* What a stuck thread still holds is lost when the process ends. */
static void count_this_stop(uint64_t figures[FIGURES])
{
    pthread_mutex_lock(&state.lock);
    if (state.begun) {
        count(figures);
        for (int i = 0; i < FIGURES; i++)
            figures[i] -= state.at_start[i];
        for (size_t i = 0; i < workers.group.count; i++)
            figures[TASKS_DROPPED] += workers.group.loops[i].tasks_pending;
    }
    pthread_mutex_unlock(&state.lock);
    figures[CHANNELS_CUT] += overview_channels();
    figures[TASKS_DROPPED] += hooks_unfinished() + workers.tasks_too_late;
}

static void append(char text[REPORT_TEXT_SIZE], const char *format, ...)
    __attribute__((format(printf, 2, 3)));

static void append(char text[REPORT_TEXT_SIZE], const char *format, ...)
{
    size_t size = strlen(text);
    va_list arguments;
    va_start(arguments, format);
    vsnprintf(text + size, REPORT_TEXT_SIZE - size, format, arguments);
    va_end(arguments);
}

const struct report *report_make(const struct stop *stop)
{
    uint64_t figures[FIGURES] = {0};
    count_this_stop(figures);
    figures[ELAPSED_MS] = clock_span_ms(stop->start_ms, clock_now_ms());
    if (figures[TASKS_DROPPED] > 0)
        log_warning("%" PRIu64 " tasks were dropped", figures[TASKS_DROPPED]);

    struct report *report = &state.report;
    int given = state.given_status;
    report->stuck = state.stuck || earlier_losses().failures > state.failures_at_start;
    report->tasks_dropped = figures[TASKS_DROPPED];
    bool lost = report->stuck || figures[CHANNELS_CUT] > 0 || figures[TASKS_DROPPED] > 0;
    report->status = given > 0 ? given : lost ? EX_TEMPFAIL : 0;

    const char *reason = stop->forced ? "forced" : stop->handed_over ? "handover" : state.reason;
    append(report->line, "stopped reason=%s", reason);
    append(report->json, "{\"reason\":\"%s\"", reason);
    for (int i = 0; i < FIGURES; i++) {
        append(report->line, " %s=%" PRIu64, figure_names[i], figures[i]);
        append(report->json, ",\"%s\":%" PRIu64, figure_names[i], figures[i]);
    }
    append(report->json, ",\"status\":%d}", report->status);
    return report;
}

void report_adopt(const struct report *successors)
{
    struct report *report = &state.report;
    int status = successors ? successors->status : EX_TEMPFAIL;
    if (successors) {
        memcpy(report->line, successors->line, sizeof report->line);
        memcpy(report->json, successors->json, sizeof report->json);
    }
    if (report->status == 0)
        report->status = status;
}

void report_publish(void)
{
    pthread_mutex_lock(&state.lock);
    state.published = true;
    pthread_cond_broadcast(&state.changed);
    pthread_mutex_unlock(&state.lock);
}

const struct report *report_wait(uint64_t deadline_ms)
{
    pthread_mutex_lock(&state.lock);
    while (!state.published && thread_wait(&state.changed, &state.lock, deadline_ms))
        continue;
    bool published = state.published;
    pthread_mutex_unlock(&state.lock);
    return published ? &state.report : NULL;
}

const char *report_progress(const struct stop *stop, char text[REPORT_PROGRESS_SIZE])
{
    uint64_t now_ms = clock_now_ms();
    bool delaying = now_ms < stop->start_ms;
    uint64_t left_ms = clock_span_ms(now_ms, delaying ? stop->start_ms : stop->deadline_ms);
    snprintf(text, REPORT_PROGRESS_SIZE,
             delaying ? "Unready: serving %zu connections, draining in %" PRIu64 " s"
                      : "Draining: %zu connections left, cutting in %" PRIu64 " s",
             overview_channels(), (left_ms + 999) / 1000);
    return text;
}
