#include "tls/server.h"

#include <openssl/ssl.h>
#include <openssl/x509v3.h>
#include <string.h>

#include "base/record.h"
#include "tls/handshake.h"
#include "tls/library.h"
#include "tls/tickets.h"

/* All have forward secrecy, and are the AEAD ciphers that records.c knows. */
#define SUITES_1_3 "TLS_AES_128_GCM_SHA256:TLS_AES_256_GCM_SHA384:TLS_CHACHA20_POLY1305_SHA256"
#define SUITES_1_2                                                                                 \
    "ECDHE-ECDSA-AES128-GCM-SHA256:ECDHE-RSA-AES128-GCM-SHA256:"                                   \
    "ECDHE-ECDSA-AES256-GCM-SHA384:ECDHE-RSA-AES256-GCM-SHA384:"                                   \
    "ECDHE-ECDSA-CHACHA20-POLY1305:ECDHE-RSA-CHACHA20-POLY1305"

struct tls_server *tls_server_new(size_t certificate_count)
{
    struct tls_server *server =
        calloc(1, sizeof *server + certificate_count * sizeof *server->certificates);
    if (server)
        server->certificate_count = certificate_count;
    return server;
}

void tls_server_free(struct tls_server *server)
{
    if (!server)
        return;
    SSL_CTX_free(server->context);
    buffer_free(&server->alpn);
    sk_X509_pop_free(server->client_cas, X509_free);
    for (size_t i = 0; i < server->certificate_count; i++)
        tls_certificate_free(&server->certificates[i]);
    free(server);
}

/* ---- Choosing a certificate ---- */

static const struct tls_certificate *find_certificate(const struct tls_server *server,
                                                      const char *name, unsigned flags)
{
    for (size_t i = 0; i < server->certificate_count; i++)
        if (X509_check_host(server->certificates[i].leaf, name, 0, flags, NULL) == 1)
            return &server->certificates[i];
    return NULL;
}

static bool use_certificate(SSL *ssl, const struct tls_certificate *certificate)
{
    SSL_certs_clear(ssl);
    return SSL_use_cert_and_key(ssl, certificate->leaf, certificate->key, certificate->chain, 1) ==
           1;
}

/* An exact name wins over a wildcard, wherever each stands in the list. */
static int on_server_name(SSL *ssl, int *alert, void *argument)
{
    const struct tls_server *server = argument;
    const char *name = SSL_get_servername(ssl, TLSEXT_NAMETYPE_host_name);
    if (!name || server->certificate_count == 1)
        return SSL_TLSEXT_ERR_OK;
    const struct tls_certificate *found =
        find_certificate(server, name, X509_CHECK_FLAG_NO_WILDCARDS);
    if (!found)
        found = find_certificate(server, name, X509_CHECK_FLAG_NO_PARTIAL_WILDCARDS);
    if (!found || use_certificate(ssl, found))
        return SSL_TLSEXT_ERR_OK;
    *alert = SSL_AD_INTERNAL_ERROR;
    return SSL_TLSEXT_ERR_ALERT_FATAL;
}

/* ---- Choosing an application protocol ---- */

static bool choose_protocol(struct bytes own, struct bytes offered, const uint8_t **name,
                            uint8_t *size)
{
    return SSL_select_next_proto((uint8_t **)name, size, (const uint8_t *)own.data,
                                 (unsigned)own.size, (const uint8_t *)offered.data,
                                 (unsigned)offered.size) == OPENSSL_NPN_NEGOTIATED;
}

static int on_alpn(SSL *ssl, const uint8_t **name, uint8_t *size, const uint8_t *list,
                   unsigned list_size, void *argument)
{
    (void)ssl;
    struct bytes own = buffer_bytes(&((const struct tls_server *)argument)->alpn);
    struct bytes offered = {(const char *)list, list_size};
    if (choose_protocol(own, offered, name, size))
        return SSL_TLSEXT_ERR_OK;
    /* Every server of HTTP/1.1 speaks HTTP/1.0, and `curl --http1.0` offers only that. */
    bool is_older_http = choose_protocol(own, BYTES("\x08http/1.1"), name, size) &&
                         choose_protocol(BYTES("\x08http/1.0"), offered, name, size);
    return is_older_http ? SSL_TLSEXT_ERR_NOACK : SSL_TLSEXT_ERR_ALERT_FATAL;
}

/* ---- The context ---- */

/* The machine's openssl.cnf may ask for more, but not for what records.c could not take over. */
static bool restrict_features(SSL_CTX *context)
{
    SSL_CTX_set_options(context, SSL_OP_NO_RENEGOTIATION | SSL_OP_NO_COMPRESSION |
                                     SSL_OP_CIPHER_SERVER_PREFERENCE | SSL_OP_PRIORITIZE_CHACHA);
    SSL_CTX_clear_options(context, SSL_OP_ENABLE_KTLS);
    SSL_CTX_set_mode(context, SSL_MODE_NO_AUTO_CHAIN);
    SSL_CTX_set_read_ahead(context, 0);
    return (SSL_CTX_get_min_proto_version(context) >= TLS1_2_VERSION ||
            SSL_CTX_set_min_proto_version(context, TLS1_2_VERSION) == 1) &&
           SSL_CTX_set_max_proto_version(context, TLS1_3_VERSION) == 1 &&
           SSL_CTX_set_cipher_list(context, SUITES_1_2) == 1 &&
           SSL_CTX_set_ciphersuites(context, SUITES_1_3) == 1 &&
           SSL_CTX_set_max_early_data(context, 0) == 1;
}

static bool require_client_certificates(const struct tls_server *server)
{
    X509_STORE *store = SSL_CTX_get_cert_store(server->context);
    SSL_CTX_set_verify(server->context, SSL_VERIFY_PEER | SSL_VERIFY_FAIL_IF_NO_PEER_CERT, NULL);
    /* Each is trusted as it stands, so naming an intermediate does not let in all of its root. */
    bool added = X509_STORE_set_flags(store, X509_V_FLAG_PARTIAL_CHAIN) == 1;
    for (int i = 0; added && i < sk_X509_num(server->client_cas); i++) {
        X509 *authority = sk_X509_value(server->client_cas, i);
        added = X509_STORE_add_cert(store, authority) == 1 &&
                SSL_CTX_add_client_CA(server->context, authority) == 1;
    }
    return added;
}

/* A resumed session skips the check of the client's certificate. */
static bool bind_sessions(const struct tls_server *server, const char *name)
{
    uint8_t digest[SHA256_DIGEST_LENGTH];
    struct buffer identity = {0};
    record_put_text(&identity, name);
    for (int i = 0; i < sk_X509_num(server->client_cas); i++) {
        identity.failed |=
            X509_digest(sk_X509_value(server->client_cas, i), EVP_sha256(), digest, NULL) != 1;
        buffer_append(&identity, digest, sizeof digest);
    }
    bool bound = !identity.failed &&
                 SHA256((const uint8_t *)buffer_data(&identity), buffer_size(&identity), digest) &&
                 SSL_CTX_set_session_id_context(server->context, digest, sizeof digest) == 1;
    buffer_free(&identity);
    return bound;
}

static bool make_context(struct tls_server *server, const char *name, bool issues_tickets)
{
    SSL_CTX *context = server->context = SSL_CTX_new(TLS_server_method());
    if (!context)
        return false;
    tls_handshake_prepare(context);
    SSL_CTX_set_tlsext_servername_callback(context, on_server_name);
    SSL_CTX_set_tlsext_servername_arg(context, server);
    if (buffer_size(&server->alpn) > 0)
        SSL_CTX_set_alpn_select_cb(context, on_alpn, server);
    return restrict_features(context) && tls_tickets_enable(context) &&
           (issues_tickets || SSL_CTX_set_num_tickets(context, 0) == 1) &&
           (!server->client_cas || require_client_certificates(server)) &&
           bind_sessions(server, name);
}

/* Finds what OpenSSL would refuse in each handshake, such as a key that is too short. */
static bool is_usable(const struct tls_server *server, const struct tls_certificate *certificate)
{
    SSL *trial = SSL_new(server->context);
    bool usable = trial && use_certificate(trial, certificate);
    SSL_free(trial);
    return usable;
}

bool tls_server_start(struct tls_server *server, const char *name, bool issues_tickets,
                      char cause[TLS_CAUSE_SIZE])
{
    const struct tls_certificate *first = server->certificates, *next = first;
    const struct tls_certificate *end = first + server->certificate_count;
    bool made = make_context(server, name, issues_tickets);
    while (made && next < end && is_usable(server, next))
        next++;
    if (next == end &&
        SSL_CTX_use_cert_and_key(server->context, first->leaf, first->key, first->chain, 1) == 1)
        return true;
    snprintf(cause, TLS_CAUSE_SIZE, "OpenSSL refuses %s: %s",
             made && next < end ? next->path : "these settings", tls_library_take_error());
    return false;
}
