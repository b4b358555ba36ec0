/*
 * A stream is one side of a channel: a transport, its unsent output, and what has happened on it,
 * as plain data. Its worker's thread only.
 *
 * Nothing here calls back. A read or a write records an error, or the end of input, in the
 * stream, for the channel's job to act on. There is no input buffer. A write goes out at once, and
 * only what the transport would not take is kept.
 */
#pragma once

#include "io/transport.h"

struct stream {
    struct transport transport;
    struct reactor *reactor;
    struct buffer output;
    uint64_t received_bytes, sent_bytes;
    uint64_t last_io_ms;      /* When a byte was last sent or read, but for discarded input. */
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

/* `job` is queued whenever the stream may have something new to act on. */
void stream_init(struct stream *stream, struct reactor *reactor, struct job *job);

/* These three take over `fd`, even if they fail. */
int stream_open(struct stream *stream, const struct transport_ops *ops, int fd);
/* The stream turns writable when connect() has ended. */
int stream_open_connecting(struct stream *stream, const struct transport_ops *ops, int fd);
/* For a socket from another process, with the fields that stream_save_transport() wrote there. */
int stream_open_restored(struct stream *stream, const struct transport_ops *ops, int fd,
                         struct record fields);

/* Lends the descriptor, for a hand-over. */
int stream_save_transport(const struct stream *stream, struct buffer *fields);

/* If it is `orderly`, sends FIN. Otherwise closing the socket's last copy resets the peer. */
void stream_close(struct stream *stream, bool orderly);

/* Each records an error: the given one, or one that the transport has met. */
void stream_fail(struct stream *stream, int error);
void stream_check_error(struct stream *stream);

/* Each returns the number of bytes; 0 if there are none now. */
size_t stream_read(struct stream *stream, void *data, size_t size);
size_t stream_peek(struct stream *stream, void *data, size_t size);
/* Reads bytes that stream_peek() has just shown. */
void stream_consume_peeked(struct stream *stream, void *room, size_t size);

/* Throws away some input, and queues the job again if there is more. */
void stream_discard(struct stream *stream, void *room, size_t size);

void stream_write(struct stream *stream, const void *data, size_t size);
void stream_queue(struct stream *stream, const void *data, size_t size); /* For the next flush. */
void stream_flush(struct stream *stream);

/*
 * A read from one stream and a write to another, whose output is empty. The bytes stay inside the
 * kernel if both transports allow that. Returns how many were read.
 */
size_t stream_splice(struct stream *from, struct stream *to, struct scratch *scratch, size_t size);

/* Sends FIN, once the output is empty. */
void stream_end_output(struct stream *stream);

/* ---- Each of these costs a system call. Those that count give 0 for a closed stream. ---- */

/* Input that has arrived and not been read. */
size_t stream_unread_bytes(const struct stream *stream);
/* Whether input has come since the last poll. Its event is about to queue the job. */
bool stream_has_new_input(const struct stream *stream);
/* Output that the peer's kernel does not have yet. */
size_t stream_undelivered_bytes(const struct stream *stream);
/* When the kernel last delivered some output; 0 if that is unknown. */
uint64_t stream_delivered_ms(const struct stream *stream);
/* Names it for as long as it is open, through any hand-over. */
uint64_t stream_id(const struct stream *stream);
/* The address that the peer connected to. Returns 0 or a negative errno. */
int stream_local_address(const struct stream *stream, union endpoint *address);

/* ---- As of the last poll ---- */

static inline bool stream_is_open(const struct stream *stream)
{
    return stream->transport.ops != NULL;
}

static inline bool stream_is_readable(const struct stream *stream)
{
    return (stream->transport.watch.events & WATCH_READABLE) && !stream->input_ended;
}

static inline bool stream_is_writable(const struct stream *stream)
{
    return stream->transport.watch.events & WATCH_WRITABLE;
}

/* No more input will arrive, although some may still be unread. */
static inline bool stream_peer_has_closed(const struct stream *stream)
{
    return stream->transport.watch.events & WATCH_PEER_CLOSED;
}

static inline bool stream_has_output(const struct stream *stream)
{
    return buffer_size(&stream->output) > 0;
}

/* What the transport keeps in memory, besides `output`. */
static inline size_t stream_transport_bytes(const struct stream *stream)
{
    const struct transport_ops *ops = stream->transport.ops;
    return ops && ops->buffered_bytes ? ops->buffered_bytes(&stream->transport) : 0;
}

/* The transport will not take the output that is waiting. */
static inline bool stream_is_backed_up(const struct stream *stream)
{
    return stream_has_output(stream) && !stream_is_writable(stream);
}
