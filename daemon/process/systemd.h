/*
 * systemd: inherited sockets, notices and the descriptor store. Any thread, after systemd_start().
 * Without a notify socket, a notice does nothing.
 *
 * sd_notify() blocks while the receiver is slow, so a thread of its own sends, from a bounded
 * queue.
 */
#pragma once

#include "boss/listener.h"

/*
 * Reads the environment, before any thread starts. Adds the listeners that were passed to
 * `inherited`, and returns the carrier socket of a restart, or -1.
 */
int systemd_inherit(struct list *inherited);

bool systemd_is_present(void);

/* 0 if there is no watchdog. */
uint64_t systemd_watchdog_ms(void);

/* systemd ignores all but the main process, so a successor's notices wait until it is that. */
int systemd_start(bool is_main);

/* Unless `relay` is NULL, each notice also goes to it, since systemd may ignore this process. */
typedef int systemd_relay(const char *text, int fd);
void systemd_become_main(systemd_relay *relay);

void systemd_ready(void);
void systemd_reloading(void);
void systemd_stopping(void);

/* These three may be dropped when the queue is long. */
void systemd_feed_watchdog(void);
void systemd_status(const char *text);
void systemd_extend_timeout(uint64_t from_now_ms);

/*
 * Asks systemd to take another process for the main one, and waits a moment until it has read that.
 * If it had begun to stop the unit, its signal has been sent by then, and before version 256 it has
 * ignored the request.
 */
void systemd_promote(pid_t successor);
void systemd_stop_notifying(void);

/* Sends a notice for a successor that systemd may ignore. `fd` is lent, or is -1. */
void systemd_pass_on(const char *text, int fd);

/* The store keeps listeners through a crash and a restart. */
void systemd_store_listener(const struct listener *listener);
void systemd_forget_listener(uint64_t id);

/*
 * The carrier is a socket in the store, whose queue holds the saved channels across a restart. This
 * stores a new one, and blocks for a moment. Returns the end to send to, or a negative errno.
 */
int systemd_store_carrier(void);
void systemd_forget_carrier(void);

/* Waits until all has been sent, and returns whether it has. */
bool systemd_flush(uint64_t deadline_ms);
