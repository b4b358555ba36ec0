/*
 * The late sender: a thread of the old process that sends on each channel whose work in progress
 * ends after the hand-over. A channel that cannot be sent is drained.
 */
#pragma once

#include "handover/export.h"
#include "handover/wire.h"

/* Sends one batch and calls export_decide() for it. Returns how many channels moved. */
size_t late_sender_send(const struct wire *wire, struct export_batch *frozen);

void late_sender_start(struct wire wire);
