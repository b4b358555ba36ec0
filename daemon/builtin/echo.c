/* The echo handler. Backpressure, the drain and the hand-over all come from lulld. */
#include "lull.h"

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
    (void)channel, (void)data, (void)size;
    return 0;
}

const struct lull_module echo_module = {
    .version = LULL_VERSION,
    .name = "echo",
    .on_message = on_message,
    .on_save = on_save,
    .on_restore = on_restore,
};
