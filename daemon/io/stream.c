#include "io/stream.h"

#include <errno.h>
#include <fcntl.h>
#include <sys/socket.h>
#include <unistd.h>

#include "base/clock.h"
#include "base/socket.h"

/*
 * A short read normally proves that the socket is empty, which saves a read for every message. Not
 * so when the end of the stream is waiting, or urgent data, at which a read stops.
 */
#define SHORT_READ_PROVES_NOTHING (EPOLLRDHUP | EPOLLHUP | EPOLLERR | EPOLLPRI)

void stream_init(struct stream *stream, struct reactor *reactor, struct job *job)
{
    *stream = (struct stream){
        .watch = {.job = job, .fd = -1}, .reactor = reactor, .last_io_ms = reactor->now_ms};
}

int stream_open(struct stream *stream, int fd)
{
    stream->watch.fd = fd;
    return watch_start(stream->reactor, &stream->watch);
}

void stream_close(struct stream *stream, bool orderly)
{
    buffer_free(&stream->output);
    if (!stream_is_open(stream))
        return;
    watch_stop(stream->reactor, &stream->watch);
    if (orderly) {
        stream_end_output(stream); /* close() sends nothing while another process has a copy. */
        socket_close_orderly(stream->watch.fd);
    } else {
        close(stream->watch.fd);
    }
    stream->watch.fd = -1;
}

void stream_fail(struct stream *stream, int error)
{
    if (!stream->error)
        stream->error = error;
    buffer_free(&stream->output);
    stream->watch.events |= EPOLLIN | EPOLLHUP;
}

void stream_check_error(struct stream *stream)
{
    if (!(stream->watch.events & EPOLLERR))
        return;
    stream->watch.events &= ~(uint32_t)EPOLLERR;
    int error = socket_take_error(stream->watch.fd);
    if (error)
        stream_fail(stream, error);
}

static size_t receive(struct stream *stream, void *data, size_t size, int flags)
{
    if (!stream_is_readable(stream))
        return 0;
    ssize_t received = recv(stream->watch.fd, data, size, flags);
    if (received > 0) {
        if ((size_t)received < size && !(stream->watch.events & SHORT_READ_PROVES_NOTHING))
            stream->watch.events &= ~(uint32_t)EPOLLIN;
        return (size_t)received;
    }
    if (received == 0) {
        stream->input_ended = true;
    } else if (errno == EAGAIN && !stream->error) {
        stream->watch.events &= ~(uint32_t)(EPOLLIN | EPOLLPRI);
    } else if (errno != EINTR) {
        stream_fail(stream, errno);
        stream->input_ended = true;
    }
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

size_t stream_read(struct stream *stream, void *data, size_t size)
{
    return note_input(stream, receive(stream, data, size, 0), &stream->last_io_ms);
}

size_t stream_peek(struct stream *stream, void *data, size_t size)
{
    return receive(stream, data, size, MSG_PEEK);
}

void stream_discard(struct stream *stream, void *room, size_t size)
{
    note_input(stream, receive(stream, room, size, 0), &stream->last_discard_ms);
    if (stream_is_readable(stream))
        job_queue(stream->reactor, stream->watch.job);
}

/* Takes note of the result of a call that tried to send `size` bytes, and returns how many went. */
static size_t note_output(struct stream *stream, ssize_t result, size_t size)
{
    size_t sent = result > 0 ? (size_t)result : 0;
    if (result < 0 && errno == EINTR)
        job_queue(stream->reactor, stream->watch.job);
    else if (result < 0 && errno != EAGAIN)
        stream_fail(stream, errno);
    else if (sent < size)
        stream->watch.events &= ~(uint32_t)EPOLLOUT;
    stream->sent_bytes += sent;
    if (sent > 0)
        stream->last_io_ms = clock_now_ms();
    return sent;
}

static size_t transmit(struct stream *stream, const void *data, size_t size)
{
    if (!(stream->watch.events & EPOLLOUT) || stream->error)
        return 0;
    return note_output(stream, send(stream->watch.fd, data, size, MSG_NOSIGNAL), size);
}

void stream_queue(struct stream *stream, const void *data, size_t size)
{
    if (!stream->error && buffer_append(&stream->output, data, size) < 0)
        stream_fail(stream, ENOMEM);
}

void stream_flush(struct stream *stream)
{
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

/*
 * A splice() that fails after sending something takes the socket's error and does not report it, so
 * the input would seem to end cleanly. An empty send() shows whether the socket is still alive.
 */
static size_t splice_out(struct stream *to, int pipe_fd, size_t size)
{
    size_t sent =
        note_output(to, splice(pipe_fd, NULL, to->watch.fd, NULL, size, SPLICE_F_NONBLOCK), size);
    if (sent < size && !to->error && send(to->watch.fd, "", 0, MSG_NOSIGNAL) < 0)
        stream_fail(to, errno == EPIPE && !(to->watch.events & EPOLLRDHUP) ? ECONNRESET : errno);
    return sent;
}

size_t stream_splice(struct stream *from, struct stream *to, struct scratch *scratch, size_t size)
{
    /* splice() cannot tell urgent data from the end of the stream, so leave both to recv(). */
    ssize_t taken = 0;
    if (!(from->watch.events & (EPOLLPRI | EPOLLERR)))
        taken = splice(from->watch.fd, NULL, scratch->pipe[1], NULL, size, SPLICE_F_NONBLOCK);
    if (taken < 0 && errno == EAGAIN && !(from->watch.events & SHORT_READ_PROVES_NOTHING)) {
        from->watch.events &= ~(uint32_t)EPOLLIN;
        return 0;
    }
    if (taken < 0 && errno != EAGAIN && errno != EINTR)
        stream_fail(from, errno);
    if (taken <= 0) {
        size_t copied = stream_read(from, scratch->buffer, size);
        if (copied > 0)
            stream_write(to, scratch->buffer, copied);
        return copied;
    }

    size_t left = note_input(from, (size_t)taken, &from->last_io_ms);
    left -= splice_out(to, scratch->pipe[0], left);

    /* The pipe is shared, and bytes inside it could be neither counted nor handed over. */
    while (left > 0) {
        ssize_t rest = read(scratch->pipe[0], scratch->buffer, left);
        if (rest > 0) {
            stream_queue(to, scratch->buffer, (size_t)rest);
            left -= (size_t)rest;
        }
    }
    return (size_t)taken;
}

void stream_end_output(struct stream *stream)
{
    if (stream->output_ended || stream->error || stream_has_output(stream))
        return;
    stream->output_ended = true;
    if (shutdown(stream->watch.fd, SHUT_WR) == 0)
        return;
    /* That says only ENOTCONN. The socket knows whether its reset came after a FIN. */
    int error = errno, cause = socket_take_error(stream->watch.fd);
    stream_fail(stream, cause ? cause : error);
}

size_t stream_undelivered_bytes(const struct stream *stream)
{
    if (!stream_is_open(stream) || stream->error)
        return 0;
    size_t in_kernel = stream->sent_bytes ? socket_unacknowledged_bytes(stream->watch.fd) : 0;
    return buffer_size(&stream->output) + in_kernel - (in_kernel > 0 && stream->output_ended);
}

uint64_t stream_delivered_ms(const struct stream *stream)
{
    return stream_is_open(stream) && stream->sent_bytes ? socket_delivered_ms(stream->watch.fd) : 0;
}
