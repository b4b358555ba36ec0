#include "lifecycle/supervisor.h"

#include <errno.h>
#include <stdio.h>
#include <sys/eventfd.h>

#include "base/clock.h"
#include "base/socket.h"
#include "base/thread.h"
#include "boss/boss.h"
#include "channel/overview.h"
#include "lifecycle/reload.h"
#include "lifecycle/report.h"
#include "lifecycle/shutdown.h"
#include "lifecycle/signals.h"
#include "lifecycle/upgrade.h"
#include "process/systemd.h"
#include "service/worker.h"

enum {
    STATUS_INTERVAL_MS = 1000,
    FEEDS_PER_INTERVAL = 4,
    TIMEOUT_MARGIN_MS = 5000, /* systemd is asked for this much more than the drain may take. */
};

static int wake_fd, signal_fd;
static atomic_bool watching, count_changed = true;

static void wake(void)
{
    eventfd_write(wake_fd, 1);
}

static void on_count_changed(void)
{
    count_changed = true;
    wake();
}

void supervisor_watch_loops(void)
{
    watching = true;
    wake();
}

/* Whether no loop has been in one turn for longer than `timeout_ms`. */
static bool loops_are_alive(uint64_t now_ms, uint64_t timeout_ms)
{
    uint64_t since_ms = clock_span_ms(timeout_ms, now_ms); /* That long ago. */
    bool alive = boss_loop()->busy_since_ms >= since_ms;
    for (size_t i = 0; i < workers.group.count; i++)
        alive &= workers.group.loops[i].busy_since_ms >= since_ms;
    return alive;
}

/* Each of these does what is due, and returns when to call it again. */

static uint64_t feed_watchdog(const struct stop *stop, uint64_t now_ms)
{
    static uint64_t due_ms;
    uint64_t interval_ms = systemd_watchdog_ms();
    if (interval_ms == 0)
        return CLOCK_NEVER;
    if (now_ms >= due_ms) {
        /* The start and the stop have timeouts of their own. */
        if (!watching || stop->cause || loops_are_alive(now_ms, interval_ms / 2))
            systemd_feed_watchdog();
        due_ms = now_ms + MAX(interval_ms / FEEDS_PER_INTERVAL, 1);
    }
    return due_ms;
}

static uint64_t show_serving(uint64_t now_ms)
{
    static uint64_t due_ms;
    if (now_ms < due_ms)
        return due_ms;
    if (!watching || !atomic_exchange(&count_changed, false))
        return CLOCK_NEVER;
    latch_arm(&services_open_changed, on_count_changed);
    char text[REPORT_PROGRESS_SIZE];
    size_t count = overview_channels();
    snprintf(text, sizeof text, "Serving %zu connection%s", count, count == 1 ? "" : "s");
    systemd_status(text);
    return due_ms = now_ms + STATUS_INTERVAL_MS;
}

/* The extension is repeated because `systemctl daemon-reload` forgets it. */
static uint64_t show_stopping(const struct stop *stop, uint64_t now_ms)
{
    static uint64_t due_ms;
    if (now_ms >= due_ms) {
        char text[REPORT_PROGRESS_SIZE];
        systemd_status(report_progress(stop, text));
        systemd_extend_timeout(clock_span_ms(now_ms, stop->deadline_ms) + TIMEOUT_MARGIN_MS);
        due_ms = now_ms + STATUS_INTERVAL_MS;
    }
    return due_ms;
}

static uint64_t keep_deadline(const struct stop *stop, uint64_t now_ms)
{
    if (now_ms < stop->deadline_ms)
        return stop->deadline_ms;
    if (stop_overtime_ms() >= OVERTIME_GIVE_UP_MS)
        shutdown_give_up();
    return now_ms + STOP_TICK_MS;
}

static void *supervise(void *unused)
{
    for (;;) {
        eventfd_read(wake_fd, &(eventfd_t){0});
        latch_arm(&stop_changed, wake);
        signals_handle_pending();

        struct stop stop = stop_get();
        uint64_t now_ms = clock_now_ms(), next_ms = keep_deadline(&stop, now_ms);
        if (systemd_is_present()) {
            uint64_t feed_ms = feed_watchdog(&stop, now_ms);
            uint64_t show_ms = stop.cause ? show_stopping(&stop, now_ms) : show_serving(now_ms);
            next_ms = MIN(next_ms, MIN(feed_ms, show_ms));
        }
        socket_wait(signal_fd, POLLIN, wake_fd, next_ms);
    }
    return unused;
}

/* These two log their results, so there is nobody to show the text to. */
static void reload(void)
{
    struct buffer problems = {0};
    reload_run(&problems);
    buffer_free(&problems);
}

static void upgrade(void)
{
    struct buffer output = {0}, problems = {0};
    upgrade_run(false, &output, &problems);
    buffer_free(&output);
    buffer_free(&problems);
}

int supervisor_start(void)
{
    static const struct signal_actions actions = {reload, upgrade, restart_run};
    if ((signal_fd = signals_open(&actions)) < 0)
        return signal_fd;
    if ((wake_fd = eventfd(0, EFD_CLOEXEC | EFD_NONBLOCK)) < 0)
        return -errno;
    return thread_start("supervisor", supervise, NULL);
}
