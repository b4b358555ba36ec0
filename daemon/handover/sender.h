/*
 * The old process's half of a hand-over, step by step. For the thread that may change services.
 * A step that fails returns a negative errno and explains in `cause`; only sender_abandon()
 * follows.
 */
#pragma once

#include "handover/reporter.h"
#include "handover/successor.h"

struct sender {
    struct successor successor;
    struct wire wire;
    struct list listeners; /* Copies of those that the successor keeps. */
    size_t channels;
    size_t channels_cut; /* Those among them that the successor could not restore. */
    uint64_t pause_ms;
    uint64_t step_timeout_ms, sweep_ms;
    bool lost_state; /* In a restart, a service that the successor has could not be given its. */
    int result;
    char cause[512];
    bool got_ready; /* The successor has put its pid file and control socket in place. */
};

/* Starts the successor, and serves on until it has made its offer. */
int sender_begin(struct sender *sender, const char *binary, char *const argv[], int cancel_fd,
                 uint64_t deadline_ms);

/* An upgrade. Moves the channels that are ready, and waits until the successor serves them. */
int sender_move(struct sender *sender);

/*
 * Tells the successor that it is the main process now, and leaves the rest to the late sender and
 * the reporter. There is no way back: a failure here can only be reported. With `relays`, the
 * successor is to send its notices for systemd here too.
 */
int sender_promote(struct sender *sender, bool relays, const struct reporter_hooks *hooks);

/* A restart. Ends the successor, which only checked, and sends to a carrier socket instead. */
int sender_store(struct sender *sender, int carrier_fd);

/* Notes why a step has failed, and returns `result`. The first cause stands. */
int sender_fail(struct sender *sender, int result, const char *format, ...)
    __attribute__((format(printf, 3, 4)));

/* Ends the successor, and carries on as before. */
void sender_abandon(struct sender *sender);
