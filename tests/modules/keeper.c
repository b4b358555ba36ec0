/*
 * Keeps a number as its service's state. `fails` names a step that goes wrong.
 *
 *   add N      adds, and answers with the sum
 *   owe        owes a reply, until "repay"
 *   feed       starts a thread that adds 1 again and again, and logs how many of its posts were
 * taken tick       starts a timer that logs when it runs in a process whose state has moved motto
 * answers with that setting, and with its value when the command was first given
 */
#include <stdatomic.h>

#include "common.h"

struct state {
    _Atomic long sum;
    const char *first_motto;
    bool was_saved;
};

static struct state *state_of(lull_channel *channel)
{
    return lull_service_state(service_of(channel));
}

static void add(lull_channel *channel, long number)
{
    reply(channel, "%ld", atomic_fetch_add(&state_of(channel)->sum, number) + number);
}

static void owe(lull_channel *channel, UNUSED long number)
{
    reply(channel, "%s", outcome(lull_owe(channel)));
}

static void repay(lull_channel *channel, UNUSED long number)
{
    reply(channel, "%s", outcome(lull_repay(channel)));
}

static void add_one(void *service)
{
    ((struct state *)lull_service_state(service))->sum++;
}

static atomic_bool feeding;

static void *feed_until_refused(void *loop)
{
    long taken = 0;
    int result;
    while ((result = lull_post(loop, add_one, lull_loop_service(loop))) == 0 ||
           (result == -EAGAIN && lull_wait_for_room(loop) == 0))
        taken += result == 0;
    lull_log(lull_loop_service(loop), LULL_INFO, "fed taken=%ld", taken);
    feeding = false;
    return NULL;
}

static void feed(lull_channel *channel, UNUSED long number)
{
    feeding = true;
    start_thread(feed_until_refused, lull_channel_loop(channel));
    reply(channel, "ok");
}

static void on_stop(lull_service *service)
{
    lull_log(service, LULL_INFO, "on_stop moved=%d", lull_service_has_moved(service));
    while (feeding)
        sleep_ms(1);
}

static void log_if_saved(void *service)
{
    if (((struct state *)lull_service_state(service))->was_saved)
        lull_log(service, LULL_INFO, "a timer ran after the save");
}

static void tick(lull_channel *channel, UNUSED long number)
{
    reply(channel, "%s",
          outcome(lull_schedule(lull_channel_loop(channel), 1, LULL_REPEAT | LULL_RUN_AT_DRAIN,
                                log_if_saved, service_of(channel))));
}

static void log_sum(void *service)
{
    lull_log(service, LULL_INFO, "first task sum=%ld",
             (long)((struct state *)lull_service_state(service))->sum);
}

static void on_loop_start(lull_loop *loop)
{
    lull_post(loop, log_sum, lull_loop_service(loop));
}

static void motto(lull_channel *channel, UNUSED long number)
{
    const char *now = lull_setting_text(service_of(channel), "motto");
    if (!state_of(channel)->first_motto)
        state_of(channel)->first_motto = now;
    reply(channel, "%s %s", now, state_of(channel)->first_motto);
}

static void on_message(lull_channel *channel, const void *data, size_t size)
{
    static const struct action actions[] = {
        {"add", add},     {"owe", owe}, {"repay", repay}, {"feed", feed}, {"tick", tick},
        {"motto", motto}, {0}};
    act_or_echo(actions, channel, data, size);
}

static int on_save(lull_channel *channel)
{
    return setting_is(service_of(channel), "fails", "on_save") ? -EIO : 0;
}

static int on_restore(UNUSED lull_channel *channel, UNUSED const void *data, UNUSED size_t size)
{
    return 0;
}

static int on_save_service(lull_service *service)
{
    struct state *state = lull_service_state(service);
    state->was_saved = true;
    if (setting_is(service, "fails", "on_save_service"))
        return -EIO;
    return lull_save_service(service, &(long){state->sum}, sizeof(long));
}

static int on_restore_service(lull_service *service, const void *data, size_t size)
{
    long sum;
    if (setting_is(service, "fails", "on_restore_service") || size != sizeof sum)
        return -EIO;
    memcpy(&sum, data, size);
    ((struct state *)lull_service_state(service))->sum = sum;
    return 0;
}

const struct lull_module lull_module = {
    .version = LULL_VERSION,
    .name = "keeper",
    .flags = LULL_FRAMED,
    .service_size = sizeof(struct state),
    .settings = (const struct lull_setting[]){{"fixed", LULL_INTEGER, "0", 0, 0}, {0}},
    .reloadable_settings = (const struct lull_setting[]){{"motto", LULL_TEXT, "", 0, 0},
                                                         {"fails", LULL_TEXT, "", 0, 0},
                                                         {0}},
    .on_stop = on_stop,
    .on_loop_start = on_loop_start,
    .on_message = on_message,
    .on_save = on_save,
    .on_restore = on_restore,
    .on_save_service = on_save_service,
    .on_restore_service = on_restore_service,
};
