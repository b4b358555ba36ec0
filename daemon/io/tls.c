#include "io/tls.h"

#include <pthread.h>
#include <stdlib.h>
#include <string.h>

#include "io/tcp.h"

enum { WIRE_BYTES = 8 * TLS_RECORD_MAX + TLS_KEY_UPDATE_BYTES + TLS_OVERHEAD_MAX };

/* ---- Each thread's workspace ---- */

/* Nothing stays in it from one call to the next, so an idle connection needs only its keys. */
struct workspace {
    struct tls_ciphers ciphers;
    uint8_t wire[WIRE_BYTES];
};

static _Thread_local struct workspace *workspace;
static pthread_key_t workspace_key;

static void free_workspace(void *own)
{
    tls_ciphers_free(&((struct workspace *)own)->ciphers);
    free(own);
}

static void make_workspace_key(void)
{
    pthread_key_create(&workspace_key, free_workspace);
}

/* Called before a connection joins this thread. */
static bool make_workspace(void)
{
    static pthread_once_t once = PTHREAD_ONCE_INIT;
    pthread_once(&once, make_workspace_key);
    if (!workspace && (workspace = calloc(1, sizeof *workspace)))
        pthread_setspecific(workspace_key, workspace);
    return workspace != NULL;
}

/* ---- Output ---- */

/* Returns how many bytes the socket took, or a negative errno if it is broken. */
static ssize_t send_some(struct transport *transport, const void *data, size_t size)
{
    ssize_t sent;
    while ((sent = tcp_transport.write(transport, data, size)) == -EINTR)
        continue;
    return sent == -EAGAIN ? 0 : sent;
}

/* These two return 0 if no ciphertext is left, -EAGAIN if some is, or another negative errno. */
static int send_unsent(struct transport *transport)
{
    struct buffer *unsent = &((struct tls_connection *)transport->state)->unsent;
    if (buffer_size(unsent) == 0)
        return 0;
    ssize_t sent = send_some(transport, buffer_data(unsent), buffer_size(unsent));
    if (sent < 0)
        return (int)sent;
    buffer_consume(unsent, (size_t)sent);
    return buffer_size(unsent) > 0 ? -EAGAIN : 0;
}

static int send_sealed(struct transport *transport, size_t size)
{
    struct buffer *unsent = &((struct tls_connection *)transport->state)->unsent;
    ssize_t sent = buffer_size(unsent) > 0 ? 0 : send_some(transport, workspace->wire, size);
    if (sent < 0 || (size_t)sent == size)
        return (int)MIN(sent, 0);
    return buffer_append(unsent, workspace->wire + sent, size - (size_t)sent) < 0 ? -ENOMEM
                                                                                  : -EAGAIN;
}

/* Seals as much of `data` as the workspace holds, and drops that from it. */
static ssize_t seal_some(struct tls_connection *connection, struct bytes *data)
{
    struct tls_records *records = &connection->records;
    size_t used = 0, overhead_bytes = tls_overhead_bytes(records);
    while (data->size > 0 && used + TLS_RECORD_MAX <= WIRE_BYTES) {
        bool is_data = !tls_needs_key_update(records);
        size_t size = is_data ? MIN(data->size, records->fragment_bytes) : TLS_KEY_UPDATE_BYTES;
        uint8_t *wire = workspace->wire + used;
        if (is_data ? !tls_seal_data(records, &workspace->ciphers, (struct bytes){data->data, size},
                                     wire)
                    : !tls_seal_key_update(records, &workspace->ciphers, wire))
            return -TLS_ERROR_CANNOT_SEAL;
        if (tls_connection_note_sealed(connection, size, is_data) < 0)
            return -ENOMEM;
        used += size + overhead_bytes;
        if (is_data)
            *data = (struct bytes){data->data + size, data->size - size};
    }
    return (ssize_t)used;
}

/* The stream offers these bytes again, since they do not count as written yet. */
static size_t data_in_unsent(const struct tls_connection *connection)
{
    return tls_connection_data_in_last(connection, buffer_size(&connection->unsent));
}

static ssize_t tls_write(struct transport *transport, const void *data, size_t size)
{
    struct tls_connection *connection = transport->state;
    size_t sealed_bytes = data_in_unsent(connection);
    if (connection->output != TLS_OUTPUT_OPEN || size < sealed_bytes)
        return -EPIPE;
    struct bytes rest = {(const char *)data + sealed_bytes, size - sealed_bytes};
    int result = send_unsent(transport);
    while (result == 0 && rest.size > 0) {
        ssize_t wire_bytes = seal_some(connection, &rest);
        result = wire_bytes < 0 ? (int)wire_bytes : send_sealed(transport, (size_t)wire_bytes);
    }
    if (result < 0 && result != -EAGAIN) {
        connection->output = TLS_OUTPUT_ENDED;
        return result;
    }
    if (tls_connection_should_forget(connection))
        tls_connection_forget_before(connection, tcp_transport.unacknowledged_bytes(transport) +
                                                     buffer_size(&connection->unsent));
    size_t written = size - rest.size - data_in_unsent(connection);
    return written > 0 ? (ssize_t)written : result;
}

/* Returns as send_sealed(). */
static int send_alert(struct transport *transport, enum tls_alert alert)
{
    struct tls_connection *connection = transport->state;
    if (!tls_seal_alert(&connection->records, &workspace->ciphers, alert, workspace->wire))
        return -TLS_ERROR_CANNOT_SEAL;
    if (tls_connection_note_sealed(connection, TLS_ALERT_BYTES, false) < 0)
        return -ENOMEM;
    return send_sealed(transport, TLS_ALERT_BYTES + tls_overhead_bytes(&connection->records));
}

/* Takes the result of sending close_notify. */
static int end_once_sent(struct transport *transport, int result)
{
    if (result == -EAGAIN)
        return 0;
    ((struct tls_connection *)transport->state)->output = TLS_OUTPUT_ENDED;
    return result < 0 ? result : tcp_transport.shutdown(transport);
}

static int tls_shutdown(struct transport *transport)
{
    struct tls_connection *connection = transport->state;
    if (connection->output != TLS_OUTPUT_OPEN || buffer_size(&connection->unsent) > 0)
        return -EPIPE; /* Output was dropped, so this must not look like its end. */
    connection->output = TLS_OUTPUT_CLOSING;
    return end_once_sent(transport, send_alert(transport, TLS_CLOSE_NOTIFY));
}

static int tls_continue_shutdown(struct transport *transport)
{
    const struct tls_connection *connection = transport->state;
    return connection->output == TLS_OUTPUT_CLOSING
               ? end_once_sent(transport, send_unsent(transport))
               : 0;
}

/* ---- Input ---- */

/* Where plaintext goes. What does not fit is kept. */
struct room {
    char *data;
    size_t size, used;
};

static int deliver(struct tls_connection *connection, struct room *room, struct bytes data)
{
    size_t size = MIN(data.size, room->size - room->used);
    memcpy(room->data + room->used, data.data, size);
    room->used += size;
    return buffer_append(&connection->unread, data.data + size, data.size - size);
}

/* Opens every whole record among the workspace's first `size` bytes, and keeps the rest. */
static int open_records(struct tls_connection *connection, size_t size, struct room *room)
{
    for (uint8_t *wire = workspace->wire;;) {
        struct tls_opened opened = tls_open(&connection->records, &workspace->ciphers, wire, size);
        if (opened.result == TLS_INCOMPLETE)
            return buffer_append(&connection->incomplete, wire, size);
        if (opened.result != TLS_DATA) {
            connection->alert = opened.alert;
            connection->input = opened.result == TLS_CLOSED    ? TLS_INPUT_CLOSED
                                : opened.result == TLS_ABORTED ? TLS_INPUT_ABORTED
                                                               : TLS_INPUT_BAD;
            return 0;
        }
        if (deliver(connection, room, opened.data) < 0)
            return -ENOMEM;
        wire += opened.record_bytes;
        size -= opened.record_bytes;
    }
}

/* Puts the start of the next record in the workspace, and returns its size. */
static size_t lay_out_incomplete(const struct tls_connection *connection)
{
    memcpy(workspace->wire, buffer_data(&connection->incomplete),
           buffer_size(&connection->incomplete));
    return buffer_size(&connection->incomplete);
}

/* One read from the socket, of no more than the room or a record takes. */
static int receive_records(struct transport *transport, struct room *room)
{
    struct tls_connection *connection = transport->state;
    size_t kept = buffer_size(&connection->incomplete);
    size_t most = MIN(MAX(room->size, TLS_RECORD_MAX), WIRE_BYTES);
    ssize_t received = tcp_transport.read(transport, workspace->wire + kept, most - kept, false);
    if (received < 0)
        return (int)received;
    lay_out_incomplete(connection);
    buffer_free(&connection->incomplete);
    if (received == 0) {
        connection->input = kept > 0 ? TLS_INPUT_BAD : TLS_INPUT_TRUNCATED;
        connection->alert = TLS_DECODE_ERROR;
        return 0;
    }
    int result = open_records(connection, kept + (size_t)received, room);
    if (result < 0)
        connection->input = TLS_INPUT_ABORTED; /* What follows would come after a gap. */
    return result;
}

static ssize_t report_end(struct transport *transport)
{
    struct tls_connection *connection = transport->state;
    if (connection->input == TLS_INPUT_CLOSED)
        return 0;
    if (connection->input == TLS_INPUT_BAD && connection->output == TLS_OUTPUT_OPEN &&
        send_alert(transport, connection->alert) == -EAGAIN)
        send_unsent(transport); /* A peer that does not read may miss it. */
    connection->output = TLS_OUTPUT_ENDED;
    if (connection->input == TLS_INPUT_ABORTED)
        return -ECONNRESET;
    return connection->input == TLS_INPUT_BAD ? -TLS_ERROR_BAD_RECORD : -TLS_ERROR_TRUNCATED;
}

static bool has_something_to_read(const struct tls_connection *connection)
{
    return buffer_size(&connection->unread) > 0 || connection->input != TLS_INPUT_OPEN;
}

/* The loop is bounded, since the record layer takes only a few records in a row without data. */
static ssize_t tls_read(struct transport *transport, void *data, size_t size, bool peek)
{
    struct tls_connection *connection = transport->state;
    struct room room = {.data = data, .size = peek ? 0 : size};
    bool has_received = false;
    while (room.used == 0 && !has_something_to_read(connection)) {
        if (has_received && !(transport->watch.events & WATCH_READABLE))
            return -EINPROGRESS;
        int result = receive_records(transport, &room);
        if (result < 0 && result != -EINTR)
            return result == -EAGAIN && has_received ? -EINPROGRESS : result;
        has_received |= result == 0;
    }
    if (room.used == 0 && buffer_size(&connection->unread) == 0)
        return report_end(transport);
    if (room.used == 0) {
        room.used = MIN(size, buffer_size(&connection->unread));
        memcpy(data, buffer_data(&connection->unread), room.used);
        buffer_consume(&connection->unread, peek ? 0 : room.used);
    }
    if (has_something_to_read(connection))
        transport->watch.events |= WATCH_READABLE;
    return (ssize_t)room.used;
}

/* ---- Counting in plaintext ---- */

/*
 * Goes by the lengths in the headers, so padding counts too. A record that has begun to arrive
 * counts as at least one byte. Past what the workspace holds, records are taken to be full.
 */
static size_t tls_unread_bytes(const struct transport *transport)
{
    const struct tls_connection *connection = transport->state;
    size_t total = buffer_size(&connection->unread);
    if (connection->input != TLS_INPUT_OPEN)
        return total;
    size_t seen = lay_out_incomplete(connection),
           arrived = seen + tcp_transport.unread_bytes(transport);
    struct transport copy = *transport; /* A peek may clear events. */
    ssize_t peeked =
        arrived > seen ? tcp_transport.read(&copy, workspace->wire + seen, WIRE_BYTES - seen, true)
                       : 0;
    seen += (size_t)MAX(peeked, 0);

    size_t overhead_bytes = tls_overhead_bytes(&connection->records);
    for (size_t at = 0, size; at < arrived; at += size) {
        size = at + TLS_HEADER_BYTES <= seen ? tls_record_bytes(workspace->wire + at)
                                             : TLS_PLAINTEXT_MAX + overhead_bytes;
        total += MAX(MIN(size, arrived - at), overhead_bytes + 1) - overhead_bytes;
    }
    return total;
}

static size_t tls_unacknowledged_bytes(const struct transport *transport)
{
    const struct tls_connection *connection = transport->state;
    size_t in_kernel = tcp_transport.unacknowledged_bytes(transport);
    size_t fin = connection->output == TLS_OUTPUT_ENDED && in_kernel > 0;
    size_t data_bytes = tls_connection_data_in_last(
                            connection, in_kernel - fin + buffer_size(&connection->unsent)) -
                        data_in_unsent(connection);
    /* Until the socket has taken close_notify, closing it would lose that. */
    return connection->output == TLS_OUTPUT_CLOSING ? MAX(data_bytes, 1) + 1 : data_bytes + fin;
}

static size_t tls_buffered_bytes(const struct transport *transport)
{
    const struct tls_connection *connection = transport->state;
    return buffer_size(&connection->incomplete) + buffer_size(&connection->unread) +
           buffer_size(&connection->unsent);
}

/* ---- The rest is TCP's ---- */

/* What follows the end of the input is never read, so it must not keep a channel from idling. */
static bool tls_has_new_input(const struct transport *transport)
{
    const struct tls_connection *connection = transport->state;
    return connection->input == TLS_INPUT_OPEN && tcp_transport.unread_bytes(transport) > 0;
}

static int tls_take_error(struct transport *transport)
{
    return tcp_transport.take_error(transport);
}

static uint64_t tls_delivered_ms(const struct transport *transport)
{
    return tcp_transport.delivered_ms(transport);
}

static int tls_local_address(const struct transport *transport, union endpoint *address)
{
    return tcp_transport.local_address(transport, address);
}

/* ---- Opening, closing and handing over ---- */

struct tls_handshake *tls_transport_begin(const struct transport *transport, SSL_CTX *context)
{
    return make_workspace() ? tls_handshake_new(context, transport->watch.fd) : NULL;
}

enum tls_progress tls_transport_step(struct transport *transport, struct tls_handshake *handshake,
                                     const char **cause)
{
    enum tls_progress progress = tls_handshake_step(handshake, cause);
    if (progress == TLS_NEEDS_INPUT || progress == TLS_NEEDS_ROOM)
        watch_clear(&transport->watch,
                    progress == TLS_NEEDS_INPUT ? WATCH_READABLE : WATCH_WRITABLE);
    if (progress != TLS_DONE)
        return progress;
    if (!(transport->state = tls_connection_new(tls_handshake_session(handshake)))) {
        *cause = strerror(ENOMEM);
        return TLS_FAILED;
    }
    transport->ops = &tls_transport;
    transport->watch.events |= WATCH_READABLE; /* A request may have come with Finished. */
    return TLS_DONE;
}

static int tls_open_restored(struct transport *transport, struct reactor *reactor)
{
    transport->watch.events |= has_something_to_read(transport->state) ? WATCH_READABLE : 0;
    return tcp_transport.open(transport, reactor);
}

/* This seals nothing: after a hand-over, the sequence numbers are the next process's. */
static void tls_close(struct transport *transport, struct reactor *reactor, bool orderly)
{
    struct tls_connection *connection = transport->state;
    tls_ciphers_wipe(&workspace->ciphers, connection->records.cipher);
    tls_connection_free(connection);
    tcp_transport.close(transport, reactor, orderly);
}

static int tls_save(const struct transport *transport, struct buffer *fields)
{
    tls_connection_save(transport->state, fields);
    return transport->watch.fd;
}

static int tls_restore(struct transport *transport, struct record fields)
{
    struct tls_connection *connection = NULL;
    int result = make_workspace() ? tls_connection_restore(fields, &connection) : -ENOMEM;
    transport->state = connection;
    if (result < 0)
        transport->ops = &tcp_transport; /* Only to be reset. */
    return result;
}

/* TCP has no must-understand field. Damaged state that has any of TLS's fields left is never taken
 * for a connection in the clear. */
const struct transport_ops *tls_transport_or_tcp(struct record fields)
{
    bool is_tcp = fields_check(fields.rest, NULL, 0) == 0 &&
                  field_get_bytes(&fields, TAG_TLS_RECORDS_WITHOUT_DATA).size == 0 &&
                  field_get_bytes(&fields, TAG_TLS_SERVER_NAME).size == 0 &&
                  field_get_bytes(&fields, TAG_TLS_PROTOCOL).size == 0;
    return is_tcp ? &tcp_transport : &tls_transport;
}

const struct transport_ops tls_transport = {
    .open = tls_open_restored,
    .close = tls_close,
    .read = tls_read,
    .write = tls_write,
    .shutdown = tls_shutdown,
    .continue_shutdown = tls_continue_shutdown,
    .take_error = tls_take_error,
    .buffered_bytes = tls_buffered_bytes,
    .has_new_input = tls_has_new_input,
    .unread_bytes = tls_unread_bytes,
    .unacknowledged_bytes = tls_unacknowledged_bytes,
    .delivered_ms = tls_delivered_ms,
    .local_address = tls_local_address,
    .save = tls_save,
    .restore = tls_restore,
};
