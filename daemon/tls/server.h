/*
 * What one service offers in a handshake: its certificates, suites and application protocols. It is
 * built by one thread, and after that any thread may use it and none changes it.
 */
#pragma once

#include "base/buffer.h"
#include "tls/certificate.h"

enum { TLS_CERTIFICATES_MAX = 256 };

struct tls_server {
    SSL_CTX *context;
    struct buffer alpn; /* In order of preference, each name after a byte with its length. */
    STACK_OF(X509) * client_cas; /* NULL if clients need no certificate. */
    size_t certificate_count;
    struct tls_certificate certificates[]; /* The first is the default. */
};

/* Returns a zeroed server with room for that many certificates, for the caller to fill in. */
struct tls_server *tls_server_new(size_t certificate_count);

/*
 * Makes it ready for handshakes. Its tickets are good only for a server of the same name and
 * `client_cas`. Returns false after writing `cause`.
 */
bool tls_server_start(struct tls_server *server, const char *name, bool issues_tickets,
                      char cause[TLS_CAUSE_SIZE]);

void tls_server_free(struct tls_server *server); /* Takes NULL. */
