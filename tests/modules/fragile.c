/*
 * A line echo whose on_restore sends a line of 64 KiB, and then does as `restore` says:
 * "works", "crashes", "hangs" or "exits".
 */
#include <signal.h>

#include "common.h"

static void on_message(lull_channel *channel, const void *data, size_t size)
{
    lull_send(channel, data, size);
}

static int on_save(lull_channel *channel)
{
    (void)channel;
    return 0;
}

static int on_restore(lull_channel *channel, const void *data, size_t size)
{
    (void)data, (void)size;
    lull_service *service = service_of(channel);
    char greeting[64 * 1024]; /* So long that lulld would rather send it than keep it. */
    lull_send(channel, memset(greeting, 'x', sizeof greeting), sizeof greeting);

    if (setting_is(service, "restore", "crashes"))
        raise(SIGKILL);
    if (setting_is(service, "restore", "hangs"))
        hang(NULL);
    if (setting_is(service, "restore", "exits"))
        exit(3);
    return 0;
}

const struct lull_module lull_module = {
    .version = LULL_VERSION,
    .name = "fragile",
    .flags = LULL_FRAMED,
    .settings = (const struct lull_setting[]){{"restore", LULL_TEXT, "works", 0, 0}, {0}},
    .on_message = on_message,
    .on_save = on_save,
    .on_restore = on_restore,
};
