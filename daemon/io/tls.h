/*
 * The TLS transport: records over the TCP transport. Its worker's thread only.
 *
 * The stream sees only plaintext. A byte counts as written once the socket has all of its record;
 * until then it stays in the stream's output, and the transport keeps the ciphertext.
 *
 * Only close_notify ends the input cleanly. A bare FIN is TLS_ERROR_TRUNCATED.
 */
#pragma once

#include <errno.h>

#include "io/transport.h"
#include "tls/connection.h"

/* What a stream's `error` can be, besides those of TCP. */
enum {
    TLS_ERROR_TRUNCATED = ENOMSG,
    TLS_ERROR_BAD_RECORD = EBADMSG,
    TLS_ERROR_CANNOT_SEAL = EKEYEXPIRED,
};

extern const struct transport_ops tls_transport;

/* A handshake on a TCP transport. The second returns as tls_handshake_step(), and with TLS_DONE
 * the transport has become a TLS one. */
struct tls_handshake *tls_transport_begin(const struct transport *transport, SSL_CTX *context);
enum tls_progress tls_transport_step(struct transport *transport, struct tls_handshake *handshake,
                                     const char **cause);

/* The transport that those fields were saved by. */
const struct transport_ops *tls_transport_or_tcp(struct record fields);

/* NULL unless it is a TLS transport. */
static inline const struct tls_connection *tls_connection_of(const struct transport *transport)
{
    return transport->ops == &tls_transport ? transport->state : NULL;
}
