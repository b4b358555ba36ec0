/*
 * A transport carries a stream's bytes over a socket. Once the stream is open, nothing else does
 * I/O on it. Its worker's thread only.
 *
 * No operation blocks. One that runs out of input or of room clears the watch's event, and the
 * watch sets it again when there is more.
 */
#pragma once

#include "base/address.h"
#include "loop/reactor.h"

struct transport {
    const struct transport_ops *ops; /* NULL while there is no socket. */
    void *state;                     /* The transport's own. */
    struct watch watch;
};

struct transport_ops {
    /* Starts to watch `watch.fd`. Even if this fails, close() follows. */
    int (*open)(struct transport *transport, struct reactor *reactor);
    /* Unless it is `orderly`, closing the socket's last copy resets the peer. */
    void (*close)(struct transport *transport, struct reactor *reactor, bool orderly);

    /*
     * Each returns a number of bytes, 0 at the end of input, -EAGAIN, or another negative errno.
     * From read(), -EINPROGRESS is -EAGAIN after something has arrived that cannot be read yet.
     * What write() did not take must be the start of the next write().
     */
    ssize_t (*read)(struct transport *transport, void *data, size_t size, bool peek);
    ssize_t (*write)(struct transport *transport, const void *data, size_t size);
    /* Ends the output. Returns 0 or a negative errno. */
    int (*shutdown)(struct transport *transport);
    /* NULL, unless shutdown() can run out of room. Then this is called until the stream closes. */
    int (*continue_shutdown)(struct transport *transport);
    /* The errno that has broken the connection, once; or 0. Cheap while the watch saw no error. */
    int (*take_error)(struct transport *transport);

    /* Both are NULL if the bytes must pass through lulld. */
    /* As read(), into a pipe; but 0 means only that read() must be asked. */
    ssize_t (*splice_in)(struct transport *transport, int pipe_fd, size_t size);
    /* Returns how many bytes went. Sets `error` if the connection broke, even after some went. */
    size_t (*splice_out)(struct transport *transport, int pipe_fd, size_t size, int *error);

    /* Both are NULL if the transport keeps no bytes of its own. */
    size_t (*buffered_bytes)(const struct transport *transport);
    bool (*has_new_input)(const struct transport *transport); /* Unread, and not yet kept. */

    /* Each of these costs a system call. */
    size_t (*unread_bytes)(const struct transport *transport);
    size_t (*unacknowledged_bytes)(const struct transport *transport); /* A FIN counts as one. */
    uint64_t (*delivered_ms)(const struct transport *transport); /* When the peer last took data. */
    int (*local_address)(const struct transport *transport, union endpoint *address);

    /* For a hand-over: appends the state as fields (base/field.h), and lends the descriptor. */
    int (*save)(const struct transport *transport, struct buffer *fields);
    /* In the next process, ahead of open(). Returns 0 or a negative errno. */
    int (*restore)(struct transport *transport, struct record fields);
};
