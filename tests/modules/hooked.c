/*
 * Adds two shutdown hooks at each level, and a third that it removes again. Each logs its name.
 * With `meddle = true` each also asks for the stop, and tries to add and remove hooks.
 */
#include "common.h"

struct hook {
    lull_service *service;
    lull_loop *loop;
    const char *level;
    int number;
};

struct service {
    struct hook module[3], process[3];
    int64_t last_id;
};

static void after_hook(void *service)
{
    lull_log(service, LULL_INFO, "task from a hook");
}

static void on_hook(void *arg)
{
    struct hook *hook = arg;
    lull_service *service = hook->service;
    lull_log(service, LULL_INFO, "%s hook %d", hook->level, hook->number);
    if (hook->loop && hook->number == 1)
        lull_post(hook->loop, after_hook, service);
    if (!lull_setting_number(service, "meddle"))
        return;

    lull_stop();
    lull_log(service, LULL_INFO, "meddled %s %s %s %s",
             outcome(lull_loop_hook(lull_service_loop(service, 0), hang, NULL)),
             outcome(lull_module_hook(service, hang, NULL)), outcome(lull_process_hook(hang, NULL)),
             outcome(lull_hook_remove(((struct service *)lull_service_state(service))->last_id)));
}

static int on_start(lull_service *service)
{
    struct service *state = lull_service_state(service);
    int64_t module_id = 0, process_id = 0;
    for (int i = 0; i < 3; i++) {
        state->module[i] = (struct hook){service, NULL, "module", i + 1};
        state->process[i] = (struct hook){service, NULL, "process", i + 1};
        state->last_id = process_id;
        module_id = lull_module_hook(service, on_hook, &state->module[i]);
        process_id = lull_process_hook(on_hook, &state->process[i]);
    }
    bool removed = lull_hook_remove(module_id) == 0 && lull_hook_remove(process_id) == 0;
    return removed && lull_hook_remove(process_id) == -ENOENT ? 0 : -EINVAL;
}

static void on_loop_start(lull_loop *loop)
{
    struct hook *hooks = lull_loop_state(loop);
    int64_t id = 0;
    for (int i = 0; i < 3; i++) {
        hooks[i] = (struct hook){lull_loop_service(loop), loop, "loop", i + 1};
        id = lull_loop_hook(loop, on_hook, &hooks[i]);
    }
    lull_hook_remove(id);
}

static void on_stop(lull_service *service)
{
    lull_log(service, LULL_INFO, "on_stop, post: %s",
             outcome(lull_post(lull_service_loop(service, 0), hang, NULL)));
}

static void on_message(lull_channel *channel, const void *data, size_t size)
{
    lull_send(channel, data, size);
}

static void on_close(lull_channel *channel, UNUSED enum lull_reason reason)
{
    SAY(channel, "on_close");
}

const struct lull_module lull_module = {
    .version = LULL_VERSION,
    .name = "hooked",
    .service_size = sizeof(struct service),
    .loop_size = 3 * sizeof(struct hook),
    .settings = (const struct lull_setting[]){{"meddle", LULL_BOOLEAN, "false", 0, 0}, {0}},
    .on_start = on_start,
    .on_stop = on_stop,
    .on_loop_start = on_loop_start,
    .on_message = on_message,
    .on_close = on_close,
};
