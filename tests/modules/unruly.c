/*
 * A module that misbehaves on request. Line framed. It cannot save, so its channels drain.
 *
 * The `behaviour` setting, which needs no client:
 *   "none"           the default
 *   "repost"         each loop runs a task that posts itself for ever
 *   "rearm"          each loop runs a 10 ms timer that schedules itself again
 *   "slow_start"     on_start logs "starting", then takes `duration` (default 1.5 s)
 *   "failed_start"   on_start fails with EIO
 *   "slow_reload"    on_reload takes `duration`
 *   "slow_stop"      on_stop takes `duration`
 *   "slow_offload"   the first loop offloads work that takes `duration`
 *   "stuck_loop_hook", "stuck_module_hook", "stuck_process_hook"   that hook never returns
 *
 * Lines:
 *   hang         logs "hanging"; the callback never returns
 *   hang_task    the same, in a posted task
 *   block MS     logs "blocking", blocks the loop for that long, then echoes the line
 *   await_cut    logs "blocking", and blocks the loop until it refuses tasks
 *   give_up      the same, and then aborts the channel
 *   owe          owes a reply for ever, and echoes the line
 *   download N   writes N bytes of "x", with no line ending
 *   fork         starts a child that keeps every descriptor until lulld exits; echoes the line
 *   exit N       calls exit(N)
 *   stop         calls lull_stop(), and echoes the line
 * Any other line is echoed.
 */
#include <signal.h>
#include <sys/prctl.h>

#include "common.h"

static bool behaves(lull_service *service, const char *behaviour)
{
    return setting_is(service, "behaviour", behaviour);
}

static void dawdle(void *service)
{
    sleep_ms(lull_setting_number(service, "duration"));
}

static void repost(void *loop)
{
    lull_post(loop, repost, loop);
}

static void rearm(void *loop)
{
    lull_schedule(loop, 10, LULL_RUN_AT_DRAIN, rearm, loop);
}

static void say_so_and_hang(void *service)
{
    lull_log(service, LULL_INFO, "hanging");
    hang(NULL);
}

static int on_start(lull_service *service)
{
    if (behaves(service, "slow_start")) {
        lull_log(service, LULL_INFO, "starting");
        dawdle(service);
    }
    if (behaves(service, "stuck_module_hook"))
        lull_module_hook(service, hang, NULL);
    if (behaves(service, "stuck_process_hook"))
        lull_process_hook(hang, NULL);
    return behaves(service, "failed_start") ? -EIO : 0;
}

static void on_reload(lull_service *service)
{
    if (behaves(service, "slow_reload"))
        dawdle(service);
}

static void on_stop(lull_service *service)
{
    if (behaves(service, "slow_stop"))
        dawdle(service);
}

static void on_loop_start(lull_loop *loop)
{
    lull_service *service = lull_loop_service(loop);
    if (behaves(service, "repost"))
        repost(loop);
    if (behaves(service, "rearm"))
        rearm(loop);
    if (behaves(service, "slow_offload") && loop == lull_service_loop(service, 0))
        lull_offload(loop, dawdle, do_nothing, service);
    if (behaves(service, "stuck_loop_hook"))
        lull_loop_hook(loop, hang, NULL);
}

static void download(lull_channel *channel, size_t size)
{
    char *bytes = malloc(size);
    if (bytes)
        lull_write(channel, memset(bytes, 'x', size), size);
    free(bytes);
}

static void fork_idle_child(void)
{
    pid_t parent = getpid();
    if (fork() != 0)
        return;
    prctl(PR_SET_PDEATHSIG, SIGKILL);
    if (getppid() == parent)
        hang(NULL);
    _exit(0);
}

static void on_message(lull_channel *channel, const void *data, size_t size)
{
    struct command command = command_of(data, size);
    lull_service *service = service_of(channel);
    if (command_is(&command, "hang")) {
        say_so_and_hang(service);
    } else if (command_is(&command, "hang_task")) {
        lull_post(lull_channel_loop(channel), say_so_and_hang, service);
        return;
    } else if (command_is(&command, "block")) {
        lull_log(service, LULL_INFO, "blocking");
        sleep_ms(command.number);
    } else if (command_is(&command, "await_cut") || command_is(&command, "give_up")) {
        lull_log(service, LULL_INFO, "blocking");
        while (lull_post(lull_channel_loop(channel), do_nothing, NULL) == 0)
            sleep_ms(1);
        if (command_is(&command, "give_up"))
            lull_abort(channel);
    } else if (command_is(&command, "owe")) {
        lull_owe(channel);
    } else if (command_is(&command, "download")) {
        download(channel, (size_t)command.number);
        return;
    } else if (command_is(&command, "fork")) {
        fork_idle_child();
    } else if (command_is(&command, "exit")) {
        exit((int)command.number);
    } else if (command_is(&command, "stop")) {
        lull_stop();
    }
    lull_send(channel, data, size);
}

const struct lull_module lull_module = {
    .version = LULL_VERSION,
    .name = "unruly",
    .flags = LULL_FRAMED,
    .settings = (const struct lull_setting[]){{"behaviour", LULL_TEXT, "none", 0, 0},
                                              {"duration", LULL_DURATION, "1.5s", 0, 0},
                                              {0}},
    .on_start = on_start,
    .on_reload = on_reload,
    .on_stop = on_stop,
    .on_loop_start = on_loop_start,
    .on_message = on_message,
};
