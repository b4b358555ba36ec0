/*
 * The reporter: a thread of the old process that keeps the new one informed of what is still being
 * drained here, and acts on its requests. So the new process can answer for the whole daemon.
 *
 * The wire stays open until this process ends, which is how the successor learns of that.
 */
#pragma once

#include "handover/final_report.h"
#include "handover/wire.h"
#include "service/service.h"

/* Called on the reporter's thread. */
struct reporter_hooks {
    void (*on_stop)(struct drain_params drain);  /* The successor has begun a drain of its own. */
    void (*on_notice)(const char *text, int fd); /* For systemd. `fd` is lent, or is -1. */
};

/* Sends what has been counted since the last time. Any thread. Returns 0 or a negative errno. */
int reporter_send_counts(const struct wire *wire);

/*
 * Sets the wire for the functions below, which do nothing until then. A successor that speaks
 * format 1 gets only counts. With no `hooks` nobody listens, as in a restart, and no thread starts.
 */
void reporter_start(const struct wire *wire, const struct reporter_hooks *hooks);

/*
 * The drain is over, and whatever is still open counts as cut. If this process `stays` until the
 * successor has exited, the successor must not wait for it in turn. Never blocks.
 */
void reporter_finish(const struct report *report, bool stays);

void reporter_send_lost_lines(uint64_t count);

/* Once the successor has exited: its final report, or NULL if it sent none. */
const struct report *reporter_successors_report(void);
