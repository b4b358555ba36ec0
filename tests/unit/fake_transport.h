/*
 * A transport with no socket behind it. The test plays the peer: it calls the peer_ functions, sets
 * the script in struct fake_socket, and looks at what the peer got.
 *
 * It behaves as TCP does on Linux. An event is raised once for each change, input that came before
 * a reset can still be read, and only the first call that meets an error is told of it.
 */
#pragma once

#include <fcntl.h>

#include "fake_clock.h"

#include "base/field.h"
#include "io/stream.h"

enum { FAKE_FIRST_FD = 1000000, FAKE_SOCKETS_MAX = 4, FAKE_TAG = 0x7001 };

enum fake_state { FAKE_OPEN, FAKE_CLOSED, FAKE_RESET };

struct fake_socket {
    int fd; /* No real descriptor has this number. */
    enum fake_state state;

    /* The script. */
    size_t read_limit_bytes; /* The most that one read gives. */
    size_t room_bytes;       /* How much more it takes. A write past that is short, or -EAGAIN. */
    bool delays_acks;        /* Output is unacknowledged until peer_acknowledges(). */
    int open_error, restore_error, read_error, write_error, shutdown_error; /* Each strikes once. */
    uint64_t saved_number; /* What save() writes and restore() reads. */

    /* What lulld has done. */
    struct buffer got;
    size_t reads, writes, spliced_in_bytes, spliced_out_bytes;
    bool got_fin;

    /* What the kernel would hold. */
    bool sent_fin, broken;
    int error;
    struct buffer unread; /* Appending here is input that no poll has noticed yet. */
    size_t unacknowledged_bytes;
    uint64_t delivered_ms;
    struct watch *watch; /* While it is open. */
    struct reactor *reactor;
};

static struct fake_socket fake_sockets[FAKE_SOCKETS_MAX];
static int fake_socket_count;

/* One that takes and acknowledges all output at once. Open a stream on its `fd`. */
static inline struct fake_socket *fake_socket_new(void)
{
    assert_true(fake_socket_count < FAKE_SOCKETS_MAX);
    struct fake_socket *fake = &fake_sockets[fake_socket_count];
    *fake = (struct fake_socket){.fd = FAKE_FIRST_FD + fake_socket_count++,
                                 .read_limit_bytes = SIZE_MAX,
                                 .room_bytes = SIZE_MAX};
    return fake;
}

static inline void fake_sockets_free(void)
{
    while (fake_socket_count > 0) {
        struct fake_socket *fake = &fake_sockets[--fake_socket_count];
        buffer_free(&fake->got);
        buffer_free(&fake->unread);
    }
}

/* With a real pipe, since the stream reads from that itself. */
static inline struct scratch fake_scratch_new(char *buffer)
{
    struct scratch scratch = {.buffer = buffer};
    assert_int_equal(pipe2(scratch.pipe, O_CLOEXEC | O_NONBLOCK), 0);
    return scratch;
}

static inline void fake_scratch_free(struct scratch *scratch)
{
    char byte;
    assert_int_equal(read(scratch->pipe[0], &byte, 1), -1); /* Nothing may be left inside. */
    close(scratch->pipe[0]);
    close(scratch->pipe[1]);
}

/* ---- The peer ---- */

static inline void fake_raise(struct fake_socket *fake, unsigned events)
{
    if (!fake->watch)
        return;
    fake->watch->events |= (uint8_t)events;
    job_queue(fake->reactor, fake->watch->job);
}

static inline void peer_sends_bytes(struct fake_socket *fake, struct bytes bytes)
{
    assert_int_equal(buffer_append(&fake->unread, bytes.data, bytes.size), 0);
    fake_raise(fake, WATCH_READABLE);
}

static inline void peer_sends(struct fake_socket *fake, const char *text)
{
    peer_sends_bytes(fake, bytes_of(text));
}

static inline void peer_sends_fin(struct fake_socket *fake)
{
    fake->sent_fin = true;
    fake_raise(fake, WATCH_READABLE | WATCH_PEER_CLOSED);
}

static inline void peer_resets(struct fake_socket *fake)
{
    fake->broken = true;
    fake->error = fake->sent_fin ? EPIPE : ECONNRESET;
    fake_raise(fake, WATCH_READABLE | WATCH_WRITABLE | WATCH_PEER_CLOSED | WATCH_ERROR);
}

static inline void peer_makes_room(struct fake_socket *fake, size_t room_bytes)
{
    fake->room_bytes = room_bytes;
    fake_raise(fake, WATCH_WRITABLE);
}

/* The kernel has no event for this. */
static inline void peer_acknowledges(struct fake_socket *fake, size_t size)
{
    fake->unacknowledged_bytes -= MIN(size, fake->unacknowledged_bytes);
    fake->delivered_ms = fake_now_ms;
}

/* All that the peer has got so far. */
#define assert_got(fake, text)                                                                     \
    do {                                                                                           \
        assert_int_equal(buffer_size(&(fake)->got), strlen(text));                                 \
        assert_memory_equal(buffer_data(&(fake)->got), text, strlen(text));                        \
    } while (0)

/* ---- The transport ---- */

static inline struct fake_socket *fake_socket_of(const struct transport *transport)
{
    assert_in_range(transport->watch.fd, FAKE_FIRST_FD, FAKE_FIRST_FD + fake_socket_count - 1);
    struct fake_socket *fake = &fake_sockets[transport->watch.fd - FAKE_FIRST_FD];
    assert_int_equal(fake->state, FAKE_OPEN);
    return fake;
}

static inline int fake_take(int *error)
{
    int taken = *error;
    *error = 0;
    return taken;
}

static inline int fake_open(struct transport *transport, struct reactor *reactor)
{
    struct fake_socket *fake = fake_socket_of(transport);
    fake->watch = &transport->watch;
    fake->reactor = reactor;
    return -fake_take(&fake->open_error);
}

static inline void fake_close(struct transport *transport, struct reactor *reactor, bool orderly)
{
    (void)reactor;
    struct fake_socket *fake = fake_socket_of(transport);
    fake->state = orderly && buffer_size(&fake->unread) == 0 ? FAKE_CLOSED : FAKE_RESET;
    fake->watch = NULL;
}

static inline size_t fake_read_size(const struct fake_socket *fake, size_t size)
{
    size_t ready = MIN(buffer_size(&fake->unread), fake->read_limit_bytes);
    return MIN(size, ready);
}

static inline ssize_t fake_read(struct transport *transport, void *data, size_t size, bool peek)
{
    struct fake_socket *fake = fake_socket_of(transport);
    fake->reads++;
    if (fake->read_error)
        return -fake_take(&fake->read_error);
    size = fake_read_size(fake, size);
    if (size > 0) {
        memcpy(data, buffer_data(&fake->unread), size);
        if (!peek)
            buffer_consume(&fake->unread, size);
        return (ssize_t)size;
    }
    if (fake->sent_fin)
        return 0;
    if (fake->broken)
        return -fake_take(&fake->error);
    watch_clear(&transport->watch, WATCH_READABLE);
    return -EAGAIN;
}

/* How much of a write goes, or a negative errno. */
static inline ssize_t fake_admit(struct transport *transport, size_t size)
{
    struct fake_socket *fake = fake_socket_of(transport);
    fake->writes++;
    if (fake->write_error)
        return -fake_take(&fake->write_error);
    if (fake->broken || fake->got_fin)
        return fake->error ? -fake_take(&fake->error) : -EPIPE;
    if (size > fake->room_bytes)
        watch_clear(&transport->watch, WATCH_WRITABLE);
    if (fake->room_bytes == 0)
        return -EAGAIN;
    size = MIN(size, fake->room_bytes);
    fake->room_bytes -= size;
    if (fake->delays_acks)
        fake->unacknowledged_bytes += size;
    else
        fake->delivered_ms = fake_now_ms;
    return (ssize_t)size;
}

static inline ssize_t fake_write(struct transport *transport, const void *data, size_t size)
{
    ssize_t sent = fake_admit(transport, size);
    if (sent > 0)
        assert_int_equal(buffer_append(&fake_socket_of(transport)->got, data, (size_t)sent), 0);
    return sent;
}

static inline int fake_shutdown(struct transport *transport)
{
    struct fake_socket *fake = fake_socket_of(transport);
    assert_false(fake->got_fin);
    if (fake->shutdown_error)
        return -fake_take(&fake->shutdown_error);
    if (fake->broken)
        return fake->error ? -fake_take(&fake->error) : -ENOTCONN;
    fake->got_fin = true;
    fake->unacknowledged_bytes += fake->delays_acks;
    return 0;
}

static inline int fake_take_error(struct transport *transport)
{
    if (!(transport->watch.events & WATCH_ERROR))
        return 0;
    watch_clear(&transport->watch, WATCH_ERROR);
    return fake_take(&fake_socket_of(transport)->error);
}

static inline ssize_t fake_splice_in(struct transport *transport, int pipe_fd, size_t size)
{
    struct fake_socket *fake = fake_socket_of(transport);
    if (fake->read_error)
        return -fake_take(&fake->read_error);
    size = fake_read_size(fake, size);
    if (size == 0 && (transport->watch.events & WATCH_PEER_CLOSED))
        return 0;
    if (size == 0) {
        watch_clear(&transport->watch, WATCH_READABLE);
        return -EAGAIN;
    }
    ssize_t taken = write(pipe_fd, buffer_data(&fake->unread), size);
    assert_true(taken > 0);
    buffer_consume(&fake->unread, (size_t)taken);
    fake->spliced_in_bytes += (size_t)taken;
    return taken;
}

static inline size_t fake_splice_out(struct transport *transport, int pipe_fd, size_t size,
                                     int *error)
{
    struct fake_socket *fake = fake_socket_of(transport);
    ssize_t sent = fake_admit(transport, size);
    if (sent < 0) {
        *error = sent == -EAGAIN ? 0 : (int)-sent;
        return 0;
    }
    char *data = malloc((size_t)sent);
    assert_int_equal(read(pipe_fd, data, (size_t)sent), sent);
    assert_int_equal(buffer_append(&fake->got, data, (size_t)sent), 0);
    free(data);
    fake->spliced_out_bytes += (size_t)sent;
    return (size_t)sent;
}

static inline size_t fake_unread_bytes(const struct transport *transport)
{
    return buffer_size(&fake_socket_of(transport)->unread);
}

static inline size_t fake_unacknowledged_bytes(const struct transport *transport)
{
    return fake_socket_of(transport)->unacknowledged_bytes;
}

static inline uint64_t fake_delivered_ms(const struct transport *transport)
{
    return fake_socket_of(transport)->delivered_ms;
}

static inline int fake_local_address(const struct transport *transport, union endpoint *address)
{
    (void)transport;
    *address = endpoint_make(AF_INET, "\x7f\0\0\x01", 7007);
    return 0;
}

static inline int fake_save(const struct transport *transport, struct buffer *fields)
{
    field_put_number(fields, FAKE_TAG, fake_socket_of(transport)->saved_number);
    return transport->watch.fd;
}

static inline int fake_restore(struct transport *transport, struct record fields)
{
    struct fake_socket *fake = fake_socket_of(transport);
    assert_null(fake->watch);
    fake->saved_number = field_get_number(&fields, FAKE_TAG, UINT64_MAX);
    return -fake_take(&fake->restore_error);
}

#define FAKE_COMMON_OPS                                                                            \
    .open = fake_open, .close = fake_close, .read = fake_read, .write = fake_write,                \
    .shutdown = fake_shutdown, .take_error = fake_take_error, .unread_bytes = fake_unread_bytes,   \
    .unacknowledged_bytes = fake_unacknowledged_bytes, .delivered_ms = fake_delivered_ms,          \
    .local_address = fake_local_address, .save = fake_save, .restore = fake_restore

static const struct transport_ops fake_transport = {FAKE_COMMON_OPS, .splice_in = fake_splice_in,
                                                    .splice_out = fake_splice_out};
static const struct transport_ops fake_transport_without_splice = {FAKE_COMMON_OPS};
