/* The socket options and questions that lulld uses, by name. Any thread. */
#pragma once

#include <poll.h>
#include <stdbool.h>
#include <stddef.h>
#include <stdint.h>
#include <sys/socket.h>

/*
 * Sets up a TCP socket: no Nagle delay, keep-alive after `keepalive_ms` (0: none), urgent data in
 * line, and a reset on close, so that a crash or a stuck loop never passes for a clean end. Sockets
 * accepted from a listener inherit all four.
 */
void socket_prepare(int fd, uint64_t keepalive_ms);

/* The same in two steps, since keep-alive costs four system calls and can wait. */
void socket_prepare_new(int fd);
void socket_set_keepalive(int fd, uint64_t keepalive_ms);

/* Otherwise the kernel takes a byte that was sent as urgent out of the stream. */
void socket_keep_urgent_data(int fd);

/*
 * Before connect(), or on a listener, for a loopback address. There is no congestion to control,
 * yet BBR would set a timer for each packet, which can double the cost of a bulk stream.
 */
void socket_skip_pacing(int fd);

/* Before connect(): the handshake's last ACK waits up to 200 ms to go with the first bytes. */
void socket_delay_first_ack(int fd);

/* Closes a socket on purpose: the peer gets all that was written and then the end of the stream. */
void socket_close_orderly(int fd);

/* Takes the socket's pending errno; 0 if it has none. */
int socket_take_error(int fd);

/* Bytes that have arrived and not been read. */
size_t socket_unread_bytes(int fd);

/*
 * Bytes written that the peer has not acknowledged. TCP counts a FIN as one. A unix client has
 * none: a write puts them in its queue, where they outlast any close. For a unix server, which has
 * yet to act on them, this is the memory that its unread bytes take.
 */
size_t socket_unacknowledged_bytes(int fd);

/* When the peer last took data, to within a tick of the kernel's clock. 0 unless it is TCP. */
uint64_t socket_delivered_ms(int fd);

/* The length of a listener's accept queue. For a unix socket, 1 may stand for any number. */
size_t socket_waiting_clients(int fd);

bool socket_is_listener(int fd);
bool socket_is_unix_stream(int fd);
bool socket_is_ipv6_only(int fd);

/* A number that no other socket has or will have, the same in every process; 0 if unknown. */
uint64_t socket_cookie(int fd);

/* Who is at the other end of a unix socket. All zeroes but for a uid of -1 if that is unknown. */
struct ucred socket_peer_credentials(int fd);

/* Waits for poll() events. Returns 0, -ETIMEDOUT, or -ECANCELED once `cancel_fd` is readable. */
int socket_wait(int fd, short events, int cancel_fd, uint64_t deadline_ms);
