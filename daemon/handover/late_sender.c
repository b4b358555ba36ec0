#include "handover/late_sender.h"

#include <errno.h>

#include "base/thread.h"

static struct wire late_wire;

size_t courier_send(const struct wire *wire, struct consignment *consignment)
{
    size_t count = consignment->channel_count;
    int result = wire_send(wire, MESSAGE_CHANNELS, &consignment->parcel);
    if (result < 0 && result != -EPIPE)
        log_warning("%zu channels cannot be handed over, and will drain: %s", count,
                    result == -ETIMEDOUT ? "the carrier is full" : wire_explain(result));
    departure_decide(consignment, result == 0);
    return result == 0 ? count : 0;
}

static void *send_late_channels(void *unused)
{
    while (courier_send(&late_wire, departure_take_late()) > 0)
        continue;
    departure_call_off();
    return unused;
}

void courier_start(int fd, uint64_t deadline_ms)
{
    late_wire = (struct wire){fd, -1, deadline_ms};
    if (thread_start("courier", send_late_channels, NULL) < 0)
        departure_call_off();
}
