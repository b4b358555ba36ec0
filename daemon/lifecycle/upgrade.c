#include "lifecycle/upgrade.h"

#include <errno.h>
#include <inttypes.h>
#include <stdio.h>
#include <string.h>

#include "base/quantity.h"
#include "channel/overview.h"
#include "handover/export.h"
#include "handover/sender.h"
#include "lifecycle/admin_op.h"
#include "lifecycle/outlive.h"
#include "lifecycle/registry.h"
#include "lifecycle/signals.h"
#include "lifecycle/stop.h"
#include "process/pid1.h"
#include "process/process.h"
#include "process/run_files.h"
#include "process/systemd.h"

enum {
    RESTART_TURN_MS = 10000, /* For an errand that is ahead of a restart. */
    LET_GO_MS = 250,
};

/* On success it returns with the stop held, so that no drain begins before the caller is done. */
static int negotiate(struct giver *giver, char *const argv[], int cancel_fd)
{
    uint64_t deadline_ms = clock_now_ms() + (uint64_t)roster_config()->upgrade_timeout_ms;
    errand_note_step("starting", process.binary);
    int result = giver_begin(giver, process.binary, argv, cancel_fd, deadline_ms);
    if (result == 0 && !stop_hold())
        return giver_fail(giver, -ECANCELED, "%s", wire_explain(-ECANCELED));
    return result;
}

/* ---- An upgrade ---- */

/*
 * Until the pid file and the control socket name the successor, whatever is asked of this process
 * is meant for the daemon. It may be too late to call the upgrade off, so the successor hears too.
 *
 * Whoever asked for a stop or a restart in that time takes this process's exit for the daemon's,
 * and systemd would then kill the successor. So this process stays until the successor has exited.
 * And since systemd may have ignored MAINPID, it passes on whatever the successor has to tell it.
 */
static int step_down(struct giver *giver)
{
    static const struct reporter_hooks hooks = {stop_limit, systemd_pass_on};
    pid_t successor = giver->successor.pid;
    stop_share_with(successor);
    int result = giver_move(giver);
    if (result < 0) {
        stop_share_with(0);
        giver_abandon(giver);
        return result;
    }
    systemd_promote(successor);
    minder_promote(successor);
    bool relays = signals_ask_to_end() && systemd_is_present();
    if (!relays)
        systemd_fall_silent();
    result = giver_promote(giver, relays, &hooks);
    if (result == 0 && !giver->heard_ready)
        run_files_leave_behind();
    signals_pass_on(successor);
    if (!stop_after_handover("handover") || relays)
        outlive_begin(successor, giver->successor_follows);
    return result;
}

static void announce(const struct giver *giver, bool json, struct buffer *news)
{
    char line[160];
    snprintf(line, sizeof line,
             "handed over pid=%d channels=%zu pause_ms=%" PRIu64 " channels_cut=%zu",
             giver->successor.pid, giver->channels, giver->pause_ms, giver->channels_cut);
    log_event(LOG_LEVEL_INFO, "%s", line);
    if (json)
        buffer_printf(
            news, "{\"pid\":%d,\"channels\":%zu,\"pause_ms\":%" PRIu64 ",\"channels_cut\":%zu}\n",
            giver->successor.pid, giver->channels, giver->pause_ms, giver->channels_cut);
    else
        buffer_printf(news, "%s\n", line);
}

static int upgrade(bool json, struct buffer *news, struct buffer *problems)
{
    log_event(LOG_LEVEL_INFO, "upgrading binary=%s", process.binary);
    struct giver giver;
    int result = negotiate(&giver, process.argv, stop_or_restart_fd());
    if (result == 0)
        result = step_down(&giver);
    else
        giver_abandon(&giver);

    if (result == 0)
        announce(&giver, json, news);
    else
        buffer_printf(problems, "upgrade failed: %s\n", giver.cause);
    stop_release();
    return result < 0 ? result : giver.channels_cut > 0;
}

int upgrade_run(bool json, struct buffer *news, struct buffer *problems)
{
    static atomic_bool in_progress;
    int result = -EALREADY;
    if (atomic_exchange(&in_progress, true)) {
        buffer_printf(problems, "no upgrade: another is in progress\n");
    } else {
        if ((result = errand_begin("an upgrade", CLOCK_NEVER)) < 0)
            buffer_printf(problems, "no upgrade: lulld is stopping\n");
        else
            result = upgrade(json, news, problems);
        in_progress = false;
    }
    log_errors(problems);
    errand_end();
    return result;
}

/* ---- A restart ---- */

static int store(struct giver *giver)
{
    int carrier_fd = systemd_store_carrier();
    if (carrier_fd < 0)
        return giver_fail(giver, carrier_fd, "cannot store the carrier: %s", strerror(-carrier_fd));
    int result = giver_store(giver, carrier_fd);
    if (result < 0)
        systemd_forget_carrier();
    return result;
}

/* The next process starts only when this one has exited, and nobody is served in between. */
static void warn_of_leftovers(void)
{
    char timeout[QUANTITY_TEXT_SIZE];
    struct snapshot all = {0};
    departure_catch_up(clock_now_ms() + LET_GO_MS);
    overview_take(&all);
    for (size_t i = 0; i < all.service_count; i++)
        if (all.services[i].channels > 0 && !all.services[i].background)
            log_event(
                LOG_LEVEL_WARNING,
                "%s: some of its channels have not moved, and every other client waits until "
                "they have finished, for up to %s; `lullctl upgrade` would serve them meanwhile",
                all.services[i].name,
                quantity_format_duration(roster_config()->shutdown.timeout_ms, timeout));
    snapshot_free(&all);
}

static void restart(void)
{
    char *argv[] = {process.argv[0], "--check", process.config_path ? "--config" : NULL,
                    (char *)process.config_path, NULL};
    struct giver giver;
    if (negotiate(&giver, argv, stop_fd()) == 0 && store(&giver) == 0) {
        log_event(LOG_LEVEL_INFO, "stored channels=%zu", giver.channels);
        warn_of_leftovers();
        stop_after_handover("restart");
    } else {
        giver_abandon(&giver);
        log_error("connections cannot be kept across this restart, and will drain: %s",
                  giver.cause);
    }
    stop_release();
}

void restart_run(void)
{
    int result = errand_begin("a restart", clock_now_ms() + RESTART_TURN_MS);
    if (result == 0)
        restart();
    else if (result == -ETIMEDOUT)
        log_error("connections cannot be kept across this restart, and will drain: %s",
                  "an earlier command has not finished");
    stop_request("restart");
    errand_end();
}
