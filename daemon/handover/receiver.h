/*
 * The new process's half of a hand-over, step by step. The main thread only. Steps that can fail
 * return 0 or a negative errno for wire_explain().
 */
#pragma once

#include "handover/process_state.h"
#include "handover/wire.h"

struct taker {
    struct wire wire; /* Its fd is -1 if no process started this one. */
    bool version_known;
    pid_t predecessor;
    int64_t reporter;        /* See SUCCESSOR_REPORTER_VARIABLE. */
    bool predecessor_relays; /* systemd may still take it for the main process. */
    struct drained drained;
    struct list adoptees;
};

/* Looks for a predecessor in the environment, and clears it of that. Before any thread starts. */
void taker_init(struct taker *taker);

static inline bool taker_has_predecessor(const struct taker *taker)
{
    return taker->wire.fd >= 0;
}

/* After the greeting: whether the predecessor knows the messages past READY. */
static inline bool taker_hears_reports(const struct taker *taker)
{
    return taker->reporter == taker->predecessor;
}

/* ---- An upgrade. The check before a restart goes as far as the offer. ---- */

/* Adds the predecessor's listeners to a stock. */
int taker_greet(struct taker *taker, struct list *stock);

int taker_offer(struct taker *taker, struct list *listeners, const struct config *config);

/* Receives and restores the channels, then passes the point of no return. Returns their count. */
ssize_t taker_take(struct taker *taker);

/* Says that this process serves, and waits to be made the main one. */
void taker_await_promotion(struct taker *taker);

/* Says that all is done, and leaves the rest to predecessor.h. */
void taker_finish(struct taker *taker, void (*on_message)(void));

/* At any step before taker_take() has succeeded. */
void taker_refuse(struct taker *taker, int status, const struct buffer *problems);

/* ---- After a restart ---- */

/* Learns what was drained, and leaves the carrier as it is in case this start fails. */
int taker_inspect_carrier(struct taker *taker, int fd);

/* Empties and closes the carrier. Returns how many channels it adopted. */
size_t taker_collect(int fd);
