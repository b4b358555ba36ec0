#include "io/stream.h"

#include <errno.h>
#include <unistd.h>

#include "base/clock.h"
#include "base/socket.h"

static void queue_job(struct stream *stream)
{
    job_queue(stream->reactor, stream->transport.watch.job);
}

/* ---- Opening and closing ---- */

void stream_init(struct stream *stream, struct reactor *reactor, struct job *job)
{
    *stream = (struct stream){.transport.watch = {.job = job, .fd = -1},
                              .reactor = reactor,
                              .last_io_ms = reactor->now_ms};
}

static struct transport *attach(struct stream *stream, const struct transport_ops *ops, int fd)
{
    stream->transport.ops = ops;
    stream->transport.watch.fd = fd;
    return &stream->transport;
}

int stream_open_connecting(struct stream *stream, const struct transport_ops *ops, int fd)
{
    return ops->open(attach(stream, ops, fd), stream->reactor);
}

/* A connected socket nearly always has room, and the first write finds out if it has not. */
int stream_open(struct stream *stream, const struct transport_ops *ops, int fd)
{
    stream->transport.watch.events |= WATCH_WRITABLE;
    return stream_open_connecting(stream, ops, fd);
}

int stream_open_restored(struct stream *stream, const struct transport_ops *ops, int fd,
                         struct record fields)
{
    int result = ops->restore(attach(stream, ops, fd), fields);
    return result < 0 ? result : stream_open(stream, ops, fd);
}

int stream_save_transport(const struct stream *stream, struct buffer *fields)
{
    return stream->transport.ops->save(&stream->transport, fields);
}

void stream_close(struct stream *stream, bool orderly)
{
    bool drops_output = stream_has_output(stream);
    buffer_free(&stream->output);
    if (!stream_is_open(stream))
        return;
    if (drops_output && stream->transport.ops->continue_shutdown)
        orderly = false; /* Its shutdown would tell the peer that it has had everything. */
    if (orderly)
        stream_end_output(stream); /* close() sends nothing while another process has a copy. */
    stream->transport.ops->close(&stream->transport, stream->reactor, orderly);
    stream->transport = (struct transport){.watch = {.job = stream->transport.watch.job, .fd = -1}};
}

/* Marks it readable, so that the job reads what came before the error, and then finds the end. */
void stream_fail(struct stream *stream, int error)
{
    if (!stream->error)
        stream->error = error;
    buffer_free(&stream->output);
    stream->transport.watch.events |= WATCH_READABLE | WATCH_PEER_CLOSED;
}

void stream_check_error(struct stream *stream)
{
    int error = stream_is_open(stream) ? stream->transport.ops->take_error(&stream->transport) : 0;
    if (error)
        stream_fail(stream, error);
}

/* ---- Input ---- */

static size_t receive(struct stream *stream, void *data, size_t size, bool peek, uint64_t *when_ms)
{
    if (!stream_is_readable(stream))
        return 0;
    ssize_t received = stream->transport.ops->read(&stream->transport, data, size, peek);
    if (received > 0)
        return (size_t)received;
    if (received == -EINPROGRESS) {
        *when_ms = clock_now_ms();
        received = -EAGAIN;
    }
    if (received == -EINTR || (received == -EAGAIN && !stream->error))
        return 0;
    if (received < 0)
        stream_fail(stream, (int)-received);
    stream->input_ended = true;
    return 0;
}

/* This and note_output() read the clock: the job may have begun long before the bytes moved. */
static size_t note_input(struct stream *stream, size_t size, uint64_t *when_ms)
{
    stream->received_bytes += size;
    if (size > 0)
        *when_ms = clock_now_ms();
    return size;
}

static size_t consume(struct stream *stream, void *data, size_t size, uint64_t *when_ms)
{
    return note_input(stream, receive(stream, data, size, false, when_ms), when_ms);
}

size_t stream_read(struct stream *stream, void *data, size_t size)
{
    return consume(stream, data, size, &stream->last_io_ms);
}

size_t stream_peek(struct stream *stream, void *data, size_t size)
{
    return receive(stream, data, size, true, &stream->last_io_ms);
}

void stream_consume_peeked(struct stream *stream, void *room, size_t size)
{
    stream->transport.watch.events |= WATCH_READABLE; /* A short peek has cleared it. */
    stream_read(stream, room, size);
}

void stream_discard(struct stream *stream, void *room, size_t size)
{
    consume(stream, room, size, &stream->last_discard_ms);
    if (stream_is_readable(stream))
        queue_job(stream);
}

/* ---- Output ---- */

/* Records that `sent` bytes went, and then `error` if it is not 0. Returns `sent`. */
static size_t note_output(struct stream *stream, size_t sent, int error)
{
    if (error == EINTR)
        queue_job(stream);
    else if (error && error != EAGAIN)
        stream_fail(stream, error);
    stream->sent_bytes += sent;
    if (sent > 0)
        stream->last_io_ms = clock_now_ms();
    return sent;
}

static size_t transmit(struct stream *stream, const void *data, size_t size)
{
    if (!stream_is_writable(stream) || stream->error)
        return 0;
    ssize_t sent = stream->transport.ops->write(&stream->transport, data, size);
    return sent < 0 ? note_output(stream, 0, (int)-sent) : note_output(stream, (size_t)sent, 0);
}

void stream_queue(struct stream *stream, const void *data, size_t size)
{
    if (!stream->error && buffer_append(&stream->output, data, size) < 0)
        stream_fail(stream, ENOMEM);
}

static void continue_shutdown(struct stream *stream)
{
    const struct transport_ops *ops = stream->transport.ops;
    if (!ops || !ops->continue_shutdown || !stream_is_writable(stream) || stream->error)
        return;
    int result = ops->continue_shutdown(&stream->transport);
    if (result < 0)
        stream_fail(stream, -result);
}

void stream_flush(struct stream *stream)
{
    if (stream->output_ended)
        continue_shutdown(stream);
    if (!stream_has_output(stream))
        return;
    size_t sent = transmit(stream, buffer_data(&stream->output), buffer_size(&stream->output));
    if (sent > 0)
        buffer_consume(&stream->output, sent);
}

void stream_write(struct stream *stream, const void *data, size_t size)
{
    stream_flush(stream);
    size_t sent = stream_has_output(stream) ? 0 : transmit(stream, data, size);
    stream_queue(stream, (const char *)data + sent, size - sent);
}

void stream_end_output(struct stream *stream)
{
    if (stream->output_ended || stream->error || stream_has_output(stream) ||
        !stream_is_open(stream))
        return;
    stream->output_ended = true;
    int result = stream->transport.ops->shutdown(&stream->transport);
    if (result < 0)
        stream_fail(stream, -result);
}

/* ---- Splicing ---- */

/* The pipe is shared, and bytes left inside it could be neither counted nor handed over. */
static void empty_pipe(struct stream *to, struct scratch *scratch, size_t size)
{
    int error = 0;
    size_t sent = to->transport.ops->splice_out(&to->transport, scratch->pipe[0], size, &error);
    for (size_t left = size - note_output(to, sent, error); left > 0;) {
        ssize_t rest = read(scratch->pipe[0], scratch->buffer, left);
        if (rest > 0) {
            stream_queue(to, scratch->buffer, (size_t)rest);
            left -= (size_t)rest;
        }
    }
}

size_t stream_splice(struct stream *from, struct stream *to, struct scratch *scratch, size_t size)
{
    ssize_t taken = 0;
    if (from->transport.ops->splice_in && to->transport.ops->splice_out)
        taken = from->transport.ops->splice_in(&from->transport, scratch->pipe[1], size);
    if (taken == -EAGAIN)
        return 0;
    if (taken > 0) {
        empty_pipe(to, scratch, note_input(from, (size_t)taken, &from->last_io_ms));
        return (size_t)taken;
    }
    if (taken < 0)
        stream_fail(from, (int)-taken);
    size_t copied = stream_read(from, scratch->buffer, size);
    if (copied > 0)
        stream_write(to, scratch->buffer, copied);
    return copied;
}

/* ---- Questions for the transport ---- */

size_t stream_unread_bytes(const struct stream *stream)
{
    return stream_is_open(stream) ? stream->transport.ops->unread_bytes(&stream->transport) : 0;
}

bool stream_has_new_input(const struct stream *stream)
{
    if (!stream_is_open(stream) || stream_is_readable(stream))
        return false;
    const struct transport_ops *ops = stream->transport.ops;
    return ops->has_new_input ? ops->has_new_input(&stream->transport)
                              : stream_unread_bytes(stream) > 0;
}

size_t stream_undelivered_bytes(const struct stream *stream)
{
    if (!stream_is_open(stream) || stream->error)
        return 0;
    const struct transport *transport = &stream->transport;
    size_t in_kernel = stream->sent_bytes ? transport->ops->unacknowledged_bytes(transport) : 0;
    return buffer_size(&stream->output) + in_kernel - (in_kernel > 0 && stream->output_ended);
}

uint64_t stream_delivered_ms(const struct stream *stream)
{
    bool has_sent = stream_is_open(stream) && stream->sent_bytes > 0;
    return has_sent ? stream->transport.ops->delivered_ms(&stream->transport) : 0;
}

uint64_t stream_id(const struct stream *stream)
{
    return stream_is_open(stream) ? socket_cookie(stream->transport.watch.fd) : 0;
}

int stream_local_address(const struct stream *stream, union endpoint *address)
{
    return stream->transport.ops->local_address(&stream->transport, address);
}
