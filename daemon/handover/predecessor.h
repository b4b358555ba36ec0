/*
 * The previous process, from the end of an upgrade until it has gone. Any thread. With no such
 * process, each function returns at once.
 *
 * A thread adopts the channels that come late, and keeps service/earlier.h up to date. Meanwhile it
 * keeps the workers from finishing, because systemd or a container would kill the previous process,
 * in the middle of its drain, as soon as this one exits.
 */
#pragma once

#include <sys/types.h>

#include "handover/final_report.h"
#include "handover/wire.h"
#include "service/service.h"

/* The argv[0] of an old process that stays only to forward signals; see process/pid1.h. */
#define PID1_NAME "lulld-minder"

/*
 * Takes over this end of the wire. `on_message` runs when a message has arrived, before anything in
 * it is counted.
 */
void predecessor_start(const struct wire *wire, pid_t pid, void (*on_message)(void));

/* Waits that long for a fresh snapshot. Unless `rows` is NULL, adds its channel/listing.h rows. */
void predecessor_ask(struct buffer *rows, uint64_t timeout_ms);

/* Has it, or one before it, kill that channel ahead of its next answer. Never blocks. */
void predecessor_kill_channel(uint64_t id);

/* Has it end by this drain's deadline too. Never blocks. */
void predecessor_shorten_drain(struct drain_params drain);

/* At that deadline: makes sure that it cuts what it has, even if it could not be told the time. */
void predecessor_cut(void);

/* Returns whether this process may exit: that one has gone, or is waiting for this one. */
bool predecessor_wait(uint64_t deadline_ms);

/* Its pid until it has sent its final report; otherwise 0. */
pid_t predecessor_draining(void);

/* For a previous process that stays until this one has exited; see lifecycle/upgrade.c. */
int predecessor_relay_notice(const char *text, int fd);
void predecessor_send_report(const struct report *report);
