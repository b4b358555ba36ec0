/*
 * The server's side of one handshake, which OpenSSL does on a socket that never blocks. It reads
 * nothing past the handshake's end, and leaves the keys as plain data. One thread.
 */
#pragma once

#include "tls/records.h"

enum { TLS_NAME_SIZE = 256 };

/* What a handshake has agreed on. The holder must wipe it. */
struct tls_session {
    struct tls_records records;
    char server_name[TLS_NAME_SIZE], protocol[TLS_NAME_SIZE]; /* By SNI and ALPN, or empty. */
    bool resumed;
};

enum tls_progress { TLS_NEEDS_INPUT, TLS_NEEDS_ROOM, TLS_DONE, TLS_FAILED };

struct tls_handshake;

/* For a context that is being built. */
void tls_handshake_prepare(SSL_CTX *context);

/* Borrows both. Returns NULL if memory is short. */
struct tls_handshake *tls_handshake_new(SSL_CTX *context, int fd);
void tls_handshake_free(struct tls_handshake *handshake); /* Sends nothing. Takes NULL. */

/* Goes as far as it can. For TLS_FAILED it sets `cause`, to text that is constant. */
enum tls_progress tls_handshake_step(struct tls_handshake *handshake, const char **cause);

/* After TLS_DONE. It lasts as long as the handshake does. */
const struct tls_session *tls_handshake_session(const struct tls_handshake *handshake);
