#include "lifecycle/upgrade.h"

#include <errno.h>
#include <inttypes.h>
#include <stdio.h>
#include <string.h>
#include <sysexits.h>

#include "base/quantity.h"
#include "channel/overview.h"
#include "handover/export.h"
#include "handover/sender.h"
#include "lifecycle/admin_op.h"
#include "lifecycle/outlive.h"
#include "lifecycle/registry.h"
#include "lifecycle/report.h"
#include "lifecycle/signals.h"
#include "lifecycle/stop.h"
#include "process/pid1.h"
#include "process/process.h"
#include "process/run_files.h"
#include "process/systemd.h"

enum {
    RESTART_TURN_MS = 10000, /* For an admin op that is ahead of a restart. */
    LET_GO_MS = 250,
};

static void call_off(void *sender)
{
    stop_share_with(0);
    sender_abandon(sender);
    stop_release();
}

/* On success it has called stop_hold(), so that no drain begins before the caller has committed. */
static int negotiate(struct sender *sender, char *const argv[], int cancel_fd)
{
    uint64_t deadline_ms = clock_now_ms() + (uint64_t)registry_config()->upgrade_timeout_ms;
    admin_op_note_step("starting", process.binary);
    int result = sender_begin(sender, process.binary, argv, cancel_fd, deadline_ms);
    if (result == 0 && !stop_hold())
        return sender_fail(sender, -ECANCELED, "%s", wire_explain(-ECANCELED));
    return result;
}

/* Returns whether there is any service whose state has not moved. */
static bool warn_of_state_left(struct buffer *warnings)
{
    bool is_any_left = false;
    SERVICES_EACH (service) {
        if (service->stage == SERVICE_LISTED && service_keeps_state(service) &&
            service->pause != PAUSE_FOR_GOOD) {
            registry_warn_of_lost_state(service, warnings);
            is_any_left = true;
        }
    }
    return is_any_left;
}

static void warn_of_tasks_left(struct buffer *warnings)
{
    SERVICES_EACH (service)
        if (service->left_tasks_behind)
            buffer_printf(warnings,
                          "%s: its tasks had not finished, and cannot reach the channels that have "
                          "moved\n",
                          service->name);
}

/* ---- An upgrade ---- */

/*
 * Until the pid file and the control socket name the successor, whatever is asked of this process
 * is meant for the daemon. It may be too late to call the upgrade off, so a stop is passed on too.
 *
 * Whoever asked for a stop or a restart in that time takes this process's exit for the daemon's,
 * and systemd would then kill the successor. So this process stays until the successor has exited.
 * And since systemd may have ignored MAINPID, it passes on whatever the successor has to tell it.
 */
static int step_down(struct sender *sender)
{
    static const struct reporter_hooks hooks = {stop_limit, systemd_pass_on};
    pid_t successor = sender->successor.pid;
    stop_share_with(successor);
    admin_op_set_undo(call_off, sender);
    int result = sender_move(sender);
    admin_op_set_undo(NULL, NULL);
    if (result < 0) {
        stop_share_with(0);
        sender_abandon(sender);
        return result;
    }
    systemd_promote(successor);
    pid1_promote(successor);
    bool relays = signals_ask_to_end() && systemd_is_present();
    if (!relays)
        systemd_stop_notifying();
    result = sender_promote(sender, relays, &hooks);
    if (result == 0 && !sender->got_ready)
        run_files_leave_behind();
    signals_pass_on(successor);
    if (!stop_after_handover("handover") || relays)
        outlive_begin(successor, wire_has_reports(&sender->wire));
    return result;
}

static void announce(const struct sender *sender, bool json, struct buffer *output)
{
    char line[160];
    snprintf(line, sizeof line,
             "handed over pid=%d channels=%zu pause_ms=%" PRIu64 " channels_cut=%zu",
             sender->successor.pid, sender->channels, sender->pause_ms, sender->channels_cut);
    log_own_event(line);
    if (json)
        buffer_printf(
            output, "{\"pid\":%d,\"channels\":%zu,\"pause_ms\":%" PRIu64 ",\"channels_cut\":%zu}\n",
            sender->successor.pid, sender->channels, sender->pause_ms, sender->channels_cut);
    else
        buffer_printf(output, "%s\n", line);
}

static int upgrade(bool json, struct buffer *output, struct buffer *problems)
{
    log_event(LOG_LEVEL_INFO, "upgrading binary=%s", process.binary);
    struct sender sender;
    int result = negotiate(&sender, process.argv, stop_or_restart_fd());
    if (result == 0)
        result = step_down(&sender);
    else
        sender_abandon(&sender);

    if (result == 0) {
        warn_of_state_left(problems);
        warn_of_tasks_left(problems);
        announce(&sender, json, output);
    } else {
        buffer_printf(problems, "upgrade failed: %s\n", sender.cause);
    }
    stop_release();
    return result < 0 ? result : sender.channels_cut > 0;
}

int upgrade_run(bool json, struct buffer *output, struct buffer *problems)
{
    static atomic_bool in_progress;
    int result = -EALREADY;
    if (atomic_exchange(&in_progress, true)) {
        buffer_printf(problems, "no upgrade: another is in progress\n");
    } else {
        if ((result = admin_op_begin("an upgrade", CLOCK_NEVER)) < 0)
            buffer_printf(problems, "no upgrade: lulld is stopping\n");
        else
            result = upgrade(json, output, problems);
        in_progress = false;
    }
    if (result < 0)
        log_errors(problems);
    admin_op_end();
    return result;
}

/* ---- A restart ---- */

static int store(struct sender *sender)
{
    int carrier_fd = systemd_store_carrier();
    if (carrier_fd < 0)
        return sender_fail(sender, carrier_fd, "cannot store the carrier: %s",
                           strerror(-carrier_fd));
    admin_op_set_undo(call_off, sender);
    int result = sender_store(sender, carrier_fd);
    admin_op_set_undo(NULL, NULL);
    if (result < 0)
        systemd_forget_carrier();
    return result;
}

/* The next process starts only when this one has exited, and nobody is served in between. */
static void warn_of_leftovers(void)
{
    char timeout[QUANTITY_TEXT_SIZE];
    struct snapshot all = {0};
    export_catch_up(clock_now_ms() + LET_GO_MS);
    overview_take(&all);
    for (size_t i = 0; i < all.service_count; i++)
        if (all.services[i].channels > 0 && !all.services[i].background)
            log_event(
                LOG_LEVEL_WARNING,
                "%s: some of its channels have not moved, and every other client waits until "
                "they have finished, for up to %s; `lullctl upgrade` would serve them meanwhile",
                all.services[i].name,
                quantity_format_duration(registry_config()->shutdown.timeout_ms, timeout));
    snapshot_free(&all);
}

/* Returns whether the next process gets all the state that it could use. */
static bool restart(void)
{
    char *argv[] = {process.argv[0], "--check", process.config_path ? "--config" : NULL,
                    (char *)process.config_path, NULL};
    struct sender sender;
    bool stored = negotiate(&sender, argv, stop_fd()) == 0;
    report_begin(); /* A channel that cannot follow its service's state is cut from here on. */
    stored = stored && store(&sender) == 0;
    if (stored) {
        log_event(LOG_LEVEL_INFO, "stored channels=%zu", sender.channels);
        warn_of_leftovers();
        stop_after_handover("restart");
    } else {
        sender_abandon(&sender);
        log_error("connections cannot be kept across this restart, and will drain: %s",
                  sender.cause);
    }
    stop_release();
    return stored && !sender.lost_state;
}

void restart_run(void)
{
    int result = admin_op_begin("a restart", clock_now_ms() + RESTART_TURN_MS);
    bool kept_all = result == 0 && restart();
    if (result == -ETIMEDOUT)
        log_error("connections cannot be kept across this restart, and will drain: %s",
                  "an earlier command has not finished");
    if (result != -ESHUTDOWN && warn_of_state_left(NULL) && !kept_all)
        report_give_status(EX_TEMPFAIL);
    stop_request("restart");
    admin_op_end();
}
