/*
 * The inbox: a thread of the new process that adopts the channels that come late. It holds the
 * workers until the old process has gone, because systemd or a container would kill that one, in
 * the middle of its drain, as soon as this one exits. Any thread.
 */
#pragma once

#include "handover/wire.h"

/* Receives a message; unpacks it if it is channels or counts; and returns as wire_receive(). */
int inbox_receive(const struct wire *wire, struct list *adoptees);

/* Adopts what comes, until the end. Returns how many channels that was. */
size_t inbox_adopt_all(const struct wire *wire);

void inbox_start(int fd);

/* Waits until the deadline for the last channel, and then takes no more: those left will drain. */
void inbox_shut(uint64_t deadline_ms);
