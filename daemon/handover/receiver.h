/*
 * The new process's half of a hand-over, step by step. The main thread only. Steps that can fail
 * return 0 or a negative errno for wire_explain().
 */
#pragma once

#include "handover/process_state.h"
#include "handover/wire.h"

struct receiver {
    struct wire wire;                       /* Its fd is -1 if no process started this one. */
    int64_t oldest_version, newest_version; /* On offer in the environment; -1 if absent. */
    pid_t predecessor;
    bool predecessor_relays;      /* systemd may still take it for the main process. */
    struct buffer saved_services; /* See service/saved.h. */
    struct list imported;
};

/* Looks for a predecessor in the environment, and clears it of that. Before any thread starts. */
void receiver_init(struct receiver *receiver);

static inline bool receiver_has_predecessor(const struct receiver *receiver)
{
    return receiver->wire.fd >= 0;
}

/* ---- An upgrade. The check before a restart goes as far as the offer. ---- */

/* Adds the predecessor's listeners to `inherited`. */
int receiver_greet(struct receiver *receiver, struct list *inherited);

int receiver_offer(struct receiver *receiver, struct list *listeners, const struct config *config);

/* Receives and restores the channels, then passes the point of no return. Returns their count. */
ssize_t receiver_take(struct receiver *receiver);

/* Says that this process serves, and waits to be made the main one. */
void receiver_await_promotion(struct receiver *receiver);

/* Says that all is done, and leaves the rest to predecessor.h. */
void receiver_finish(struct receiver *receiver, void (*on_message)(void));

/* At any step before receiver_take() has succeeded. */
void receiver_refuse(struct receiver *receiver, int status, const struct buffer *problems);

/* ---- After a restart, from the carrier socket that systemd has kept ---- */

/* Reads the saved services, and leaves the carrier as it is in case this start fails. */
int receiver_inspect_carrier(struct receiver *receiver, int fd);

/* Empties and closes the carrier. Returns how many channels it adopted. */
size_t receiver_collect(int fd);
