/*
 * Calls exit(`status`) at the place named by `exit_in`, every time it gets there: a callback
 * ("on_open"...), "loop_hook", "module_hook" or "process_hook", or one of those that any line sets
 * off: "task", "timer", "work", "done", "thread", "two_threads", "every_loop" and "child".
 *
 * A line is first answered with `answer_size` bytes. Each hook, on_close and on_stop log their
 * name. With `again = true` the process's hook calls exit(99). With `atexit = true` an atexit
 * handler writes "atexit" to standard error.
 */
#include <sys/wait.h>

#include "common.h"

static lull_service *service;
static pthread_barrier_t together;

static bool exits_in(const char *place)
{
    return setting_is(service, "exit_in", place);
}

static void pass(void *place)
{
    if (exits_in(place))
        exit((int)lull_setting_number(service, "status"));
}

static void log_and_pass(void *place)
{
    lull_log(service, LULL_INFO, "%s", (const char *)place);
    pass(place);
}

static void process_hook(void *place)
{
    log_and_pass(place);
    if (lull_setting_number(service, "again"))
        exit(99);
}

static void at_exit(void)
{
    fputs("atexit\n", stderr);
}

static void *pass_on_thread(void *place)
{
    if (exits_in("two_threads"))
        pthread_barrier_wait(&together);
    pass(place);
    return NULL;
}

static void set_off(lull_loop *loop)
{
    lull_post(loop, pass, "task");
    lull_schedule(loop, 1, LULL_RUN_AT_DRAIN, pass, "timer");
    lull_offload(loop, pass, do_nothing, "work");
    lull_offload(loop, do_nothing, pass, "done");
    for (size_t i = 0; lull_service_loop(service, i); i++)
        lull_post(lull_service_loop(service, i), pass, "every_loop");

    if (exits_in("thread"))
        start_thread(pass_on_thread, "thread");
    for (int i = 0; i < 2 && exits_in("two_threads"); i++)
        start_thread(pass_on_thread, "two_threads");
    if (exits_in("child")) {
        int status;
        pid_t child = fork();
        if (child == 0)
            pass("child");
        if (waitpid(child, &status, 0) == child)
            lull_log(service, LULL_INFO, "child status=%d", WEXITSTATUS(status));
    }
}

static int on_start(lull_service *started)
{
    service = started;
    pthread_barrier_init(&together, NULL, 2);
    lull_module_hook(service, log_and_pass, "module_hook");
    lull_process_hook(log_and_pass, "last_hook");
    lull_process_hook(process_hook, "process_hook");
    if (lull_setting_number(service, "atexit") && atexit(at_exit) != 0)
        return -ENOMEM;
    pass("on_start");
    return 0;
}

static void on_reload(UNUSED lull_service *kept)
{
    pass("on_reload");
}

static void on_stop(UNUSED lull_service *stopped)
{
    log_and_pass("on_stop");
}

static void on_loop_start(lull_loop *loop)
{
    lull_loop_hook(loop, log_and_pass, "loop_hook");
    pass("on_loop_start");
}

static void on_open(UNUSED lull_channel *channel)
{
    pass("on_open");
}

static void on_message(lull_channel *channel, UNUSED const void *data, UNUSED size_t size)
{
    static const char kibibyte[1024];
    for (int64_t left = lull_setting_number(service, "answer_size"); left > 0; left -= 1024)
        lull_write(channel, kibibyte, sizeof kibibyte);
    SAY(channel, "answered");
    set_off(lull_channel_loop(channel));
    pass("on_message");
}

static void on_input_end(UNUSED lull_channel *channel)
{
    pass("on_input_end");
}

static void on_writable(UNUSED lull_channel *channel)
{
    pass("on_writable");
}

static void on_drain(UNUSED lull_channel *channel)
{
    pass("on_drain");
}

static void on_close(UNUSED lull_channel *channel, UNUSED enum lull_reason reason)
{
    log_and_pass("on_close");
}

const struct lull_module lull_module = {
    .version = LULL_VERSION,
    .name = "exiting",
    .flags = LULL_FRAMED,
    .settings = (const struct lull_setting[]){{"exit_in", LULL_TEXT, NULL, 0, 0},
                                              {"status", LULL_INTEGER, "3", 0, 255},
                                              {"answer_size", LULL_SIZE, "1KiB", 0, 0},
                                              {"again", LULL_BOOLEAN, "false", 0, 0},
                                              {"atexit", LULL_BOOLEAN, "false", 0, 0},
                                              {0}},
    .on_start = on_start,
    .on_reload = on_reload,
    .on_stop = on_stop,
    .on_loop_start = on_loop_start,
    .on_open = on_open,
    .on_message = on_message,
    .on_input_end = on_input_end,
    .on_writable = on_writable,
    .on_drain = on_drain,
    .on_close = on_close,
};
