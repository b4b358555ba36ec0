#include "handover/late_sender.h"

#include <errno.h>

#include "base/thread.h"

static struct wire late_wire;

size_t late_sender_send(const struct wire *wire, struct export_batch *frozen)
{
    size_t count = frozen->channel_count;
    int result = wire_send(wire, MESSAGE_CHANNELS, &frozen->batch);
    if (result < 0 && result != -EPIPE)
        log_warning("%zu channels cannot be handed over, and will drain: %s", count,
                    result == -ETIMEDOUT ? "the carrier is full" : wire_explain(result));
    export_decide(frozen, result == 0);
    return result == 0 ? count : 0;
}

static void *send_late_channels(void *unused)
{
    while (late_sender_send(&late_wire, export_take_late()) > 0)
        continue;
    export_call_off();
    return unused;
}

void late_sender_start(struct wire wire)
{
    late_wire = wire;
    if (thread_start("late-sender", send_late_channels, NULL) < 0)
        export_call_off();
}
