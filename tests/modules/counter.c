/*
 * A module with state to hand over. Line framed.
 *
 * Each line is answered, in order, with the number of lines that its channel has sent: "1", "2"...
 * The line "slow MS" logs "working" and does that much offloaded work before its answer.
 *
 * The count is saved and restored. With `save_fails = true` on_save fails, and with
 * `restore_fails = true` on_restore does.
 */
#include <inttypes.h>

#include "common.h"

static void count(lull_channel *channel)
{
    uint64_t *lines = lull_channel_state(channel);
    reply(channel, "%" PRIu64, ++*lines);
}

static void on_work_done(lull_channel *channel, void *unused)
{
    (void)unused;
    if (!channel)
        return;
    count(channel);
    lull_resume(channel);
}

static void on_message(lull_channel *channel, const void *data, size_t size)
{
    struct command command = command_of(data, size);
    if (!command_is(&command, "slow")) {
        count(channel);
    } else if (lull_offload_for(channel, sleep_for, on_work_done, number_as_arg(command.number))) {
        lull_abort(channel);
    } else {
        lull_log(service_of(channel), LULL_INFO, "working");
        lull_pause(channel);
    }
}

static int on_save(lull_channel *channel)
{
    if (lull_setting_number(service_of(channel), "save_fails"))
        return -EIO;
    return lull_save(channel, lull_channel_state(channel), sizeof(uint64_t));
}

static int on_restore(lull_channel *channel, const void *data, size_t size)
{
    if (size != sizeof(uint64_t) || lull_setting_number(service_of(channel), "restore_fails"))
        return -EINVAL;
    memcpy(lull_channel_state(channel), data, size);
    return 0;
}

const struct lull_module lull_module = {
    .version = 1, /* So that the first release loads it too. */
    .name = "counter",
    .flags = LULL_FRAMED,
    .channel_size = sizeof(uint64_t),
    .settings = (const struct lull_setting[]){{"save_fails", LULL_BOOLEAN, "false", 0, 0},
                                              {"restore_fails", LULL_BOOLEAN, "false", 0, 0},
                                              {0}},
    .on_message = on_message,
    .on_save = on_save,
    .on_restore = on_restore,
};
