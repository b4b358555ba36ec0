/*
 * The courier: a thread of the old process that sends on each channel whose work in progress ends
 * after the hand-over. A channel that cannot be sent is drained.
 */
#pragma once

#include "handover/export.h"
#include "handover/wire.h"

/* Sends one consignment and gives its verdict. Returns how many channels moved. */
size_t courier_send(const struct wire *wire, struct consignment *consignment);

void courier_start(int fd, uint64_t deadline_ms);
