/*
 * The courier: a thread of the old process that sends on each channel whose work in progress ends
 * after the hand-over. A channel that cannot be sent is drained.
 */
#pragma once

#include "channel/departure.h"
#include "handover/wire.h"

/* Sends one consignment and gives its verdict. Returns how many channels moved. */
size_t courier_send(const struct wire *wire, struct consignment *consignment);

/* The wire stays open until this process ends, which is how the successor learns of that. */
void courier_start(int fd, uint64_t deadline_ms);

/* Sends the last counts, if the courier was started. For the main thread, at the end. */
void courier_finish(void);
