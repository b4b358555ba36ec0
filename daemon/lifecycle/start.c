#include "lifecycle/start.h"

#include <stdlib.h>
#include <string.h>
#include <unistd.h>

#include "boss/boss.h"
#include "channel/channels.h"
#include "handover/predecessor.h"
#include "handover/service_state.h"
#include "io/descriptors.h"
#include "lifecycle/admin_op.h"
#include "lifecycle/baseline.h"
#include "lifecycle/check.h"
#include "lifecycle/exit_hook.h"
#include "lifecycle/registry.h"
#include "lifecycle/report.h"
#include "lifecycle/signals.h"
#include "lifecycle/stop.h"
#include "lifecycle/supervisor.h"
#include "process/pid1.h"
#include "process/process.h"
#include "process/run_files.h"
#include "process/systemd.h"

enum { DESCRIPTORS_FOR_LIBUV = 4 }; /* With fewer it aborts as it makes its first loop. */

struct start {
    struct receiver *receiver;
    int carrier_fd;
    struct list inherited;
    struct registry_plan plan;
    struct buffer problems;
};

static int explain(struct start *start, const char *what, int result)
{
    if (result < 0)
        buffer_printf(&start->problems, "cannot %s: %s\n", what, wire_explain(result));
    return result;
}

static int start_threads(struct start *start)
{
    bool is_successor = receiver_has_predecessor(start->receiver);
    start->carrier_fd = systemd_inherit(&start->inherited);
    pid1_start(is_successor, systemd_is_present());
    if (is_successor && systemd_is_present())
        process_leave_parent(); /* systemd waits for a main process only if that is its child. */
    process_make_room_for_descriptors();

    int result = stop_init();
    admin_op_begin("the start-up", CLOCK_NEVER);
    if (result == 0 && (result = log_start()) == 0 && (result = systemd_start(!is_successor)) == 0)
        result = supervisor_start();
    return explain(start, "start", result);
}

static int inherit(struct start *start)
{
    if (receiver_has_predecessor(start->receiver)) {
        start->receiver->wire.cancel_fd = stop_fd();
        return explain(start, "take over", receiver_greet(start->receiver, &start->inherited));
    }
    if (start->carrier_fd >= 0) /* If it cannot be read, collecting it will say so. */
        receiver_inspect_carrier(start->receiver, start->carrier_fd);
    return 0;
}

static int start_loops(struct start *start, const struct config *config)
{
    stop_configure(&config->shutdown);
    offload_set_thread_limit((size_t)config->offload_threads);
    exit_hook_install();
    size_t count = config->workers == CONFIG_UNSET ? process_count_cpus() : (size_t)config->workers;
    int result = descriptors_try(DESCRIPTORS_FOR_LIBUV);
    if (result == 0 && (result = boss_start(systemd_forget_listener)) == 0)
        result = workers_start(MIN(count, WORKERS_MAX), &channels_hooks);
    return explain(start, "start the loops", result);
}

static void close_unwanted(struct list *inherited)
{
    LIST_EACH (at, inherited) {
        struct listener *listener = listener_of(at);
        char address[ENDPOINT_TEXT_SIZE];
        if (listener->activated)
            log_warning("no service has the name or the address of systemd's socket \"%s\" on %s",
                        listener->name, endpoint_format(&listener->address, address));
        else
            systemd_forget_listener(listener->id);
    }
    listeners_free(inherited);
}

static int start_services(struct start *start, struct config *config)
{
    struct receiver *receiver = start->receiver;
    int result = registry_prepare(&start->plan, config, &receiver->saved_services,
                                  &start->inherited, &start->problems);
    if (result < 0)
        return result;
    if ((result = run_files_claim(config, receiver->predecessor, &start->problems)) < 0) {
        registry_abandon(&start->plan);
        return result;
    }
    if (receiver_has_predecessor(receiver) || start->carrier_fd >= 0)
        service_state_expect();
    registry_commit(&start->plan);
    close_unwanted(&start->inherited);
    workers_catch_up(CLOCK_NEVER);
    return 0;
}

static int adopt_channels(struct start *start)
{
    struct receiver *receiver = start->receiver;
    ssize_t count;
    if (receiver_has_predecessor(receiver)) {
        int result = receiver_offer(receiver, &start->plan.listeners, start->plan.config);
        if ((count = result < 0 ? result : receiver_take(receiver)) < 0) {
            listeners_free(&start->plan.listeners);
            return explain(start, "take over", (int)count);
        }
    } else if (start->carrier_fd >= 0) {
        count = (ssize_t)receiver_collect(start->carrier_fd);
        systemd_forget_carrier();
    } else {
        return 0;
    }
    log_event(LOG_LEVEL_INFO, "took over channels=%zd", count);
    return 0;
}

/* A signal to both processes can make the predecessor cut before this one's drain has begun. */
static void notice_stop(void)
{
    signals_handle_pending();
    if (stop_get().cause)
        report_begin();
}

/* Nothing fails from here on. */
static void open_for_clients(struct start *start)
{
    struct receiver *receiver = start->receiver;
    registry_open(&start->plan, NULL);
    if (receiver_has_predecessor(receiver)) {
        workers_catch_up(CLOCK_NEVER);
        receiver_await_promotion(receiver);
        if (!wire_has_reports(&receiver->wire)) /* A sender of format 1 may not have. */
            pid1_promote(getpid());
        if (!receiver->predecessor_relays)
            systemd_become_main(NULL);
    }
    run_files_publish();
    if (!stop_get().cause) {
        log_event(LOG_LEVEL_INFO, "ready pid=%d version=%s workers=%zu services=%zu", getpid(),
                  LULLD_VERSION, workers.group.count, start->plan.config->service_count);
        systemd_ready();
    }
    supervisor_watch_loops();
    notice_stop();
    baseline_take_inherited();
    if (receiver_has_predecessor(receiver))
        receiver_finish(receiver, notice_stop);
    if (receiver->predecessor_relays)
        systemd_become_main(predecessor_relay_notice);
}

static int fail(struct start *start)
{
    log_errors(&start->problems);
    return EXIT_FAILURE;
}

static int take_steps(struct start *start)
{
    struct config *config = NULL;
    if (start_threads(start) < 0 || inherit(start) < 0)
        return fail(start);
    int result =
        check_load_first_config(start->receiver, &start->inherited, &start->problems, &config);
    if (result < 0)
        return check_exit_status(result);
    if (start_loops(start, config) < 0) {
        config_free(config);
        return fail(start);
    }
    if (start_services(start, config) < 0 || adopt_channels(start) < 0)
        return fail(start);
    open_for_clients(start);
    return EXIT_SUCCESS;
}

int start_run(struct receiver *receiver)
{
    struct start start = {.receiver = receiver, .inherited = LIST_INIT(start.inherited)};
    int status = take_steps(&start);
    if (status != EXIT_SUCCESS && receiver_has_predecessor(receiver))
        receiver_refuse(receiver, status, &start.problems);
    listeners_free(&start.inherited);
    buffer_free(&start.problems);
    buffer_free(&receiver->saved_services);
    admin_op_end();
    return status;
}
