/*
 * One side of a channel: a socket, and the facts about it as plain data. Its worker's thread only.
 *
 * Nothing here calls back or reports failure. What happened is left in the facts, for the channel
 * to act on. There is no input buffer: a write goes out at once, and only what the socket would not
 * take is kept.
 */
#pragma once

#include "base/buffer.h"
#include "loop/reactor.h"

struct stream {
    struct watch watch; /* Its fd is -1 when there is no socket. */
    struct reactor *reactor;
    struct buffer output;
    uint64_t received_bytes, sent_bytes;
    uint64_t last_io_ms;      /* When a byte last moved, not counting discarded input. */
    uint64_t last_discard_ms; /* When input was last discarded. */
    int error;         /* The errno that broke it. Input that came before is still readable. */
    bool input_ended;  /* All input has been read: cleanly, unless there is an error. */
    bool output_ended; /* FIN has been sent. */
};

/* Room for one read, shared by many streams: nothing stays in it from one call to the next. */
struct scratch {
    char *buffer;
    int pipe[2];
};

void stream_init(struct stream *stream, struct reactor *reactor, struct job *job);

/* Takes over `fd`, even if it fails. */
int stream_open(struct stream *stream, int fd);

/* If it is `orderly`, sends FIN. Otherwise closing the socket's last copy resets the peer. */
void stream_close(struct stream *stream, bool orderly);

/* Takes note of an error: a given one, or one that the reactor has seen. */
void stream_fail(struct stream *stream, int error);
void stream_check_error(struct stream *stream);

/* Each returns the number of bytes; 0 if there are none now. */
size_t stream_read(struct stream *stream, void *data, size_t size);
size_t stream_peek(struct stream *stream, void *data, size_t size);

/* Throws away some input, and asks for another run if there is more. */
void stream_discard(struct stream *stream, void *room, size_t size);

void stream_write(struct stream *stream, const void *data, size_t size);
void stream_queue(struct stream *stream, const void *data, size_t size); /* For the next flush. */
void stream_flush(struct stream *stream);

/* A read from one stream and a write to another, whose output is empty, inside the kernel. */
size_t stream_splice(struct stream *from, struct stream *to, struct scratch *scratch, size_t size);

/* Sends FIN, once the output is empty. */
void stream_end_output(struct stream *stream);

/* Output that the peer's kernel does not have yet. Costs a system call. */
size_t stream_undelivered_bytes(const struct stream *stream);

/* When the kernel last delivered some of it; 0 if that is unknown. Costs a system call. */
uint64_t stream_delivered_ms(const struct stream *stream);

static inline bool stream_is_open(const struct stream *stream)
{
    return stream->watch.fd >= 0;
}

static inline bool stream_is_readable(const struct stream *stream)
{
    return (stream->watch.events & EPOLLIN) && !stream->input_ended;
}

static inline bool stream_has_output(const struct stream *stream)
{
    return buffer_size(&stream->output) > 0;
}

/* The socket will not take the output that is waiting. */
static inline bool stream_is_backed_up(const struct stream *stream)
{
    return stream_has_output(stream) && !(stream->watch.events & EPOLLOUT);
}
