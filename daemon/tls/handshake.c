#include "tls/handshake.h"

#include <openssl/err.h>
#include <openssl/ssl.h>
#include <string.h>

#include "tls/library.h"

struct tls_handshake {
    SSL *ssl;
    struct tls_session session;
    bool has_read_secret, has_write_secret, sent_finished;
    uint64_t records_after_finished;
};

/* ---- What OpenSSL tells only through callbacks ---- */

/* A line is a label, the client's random and the secret, the last two in hex. */
static bool take_secret(const char *line, const char *label, struct tls_keys *keys)
{
    return strncmp(line, label, strlen(label)) == 0 &&
           OPENSSL_hexstr2buf_ex(keys->secret, sizeof keys->secret, NULL, strrchr(line, ' ') + 1,
                                 '\0') == 1;
}

static void on_secret(const SSL *ssl, const char *line)
{
    struct tls_handshake *handshake = SSL_get_app_data(ssl);
    struct tls_records *records = &handshake->session.records;
    handshake->has_read_secret |= take_secret(line, "CLIENT_TRAFFIC_SECRET_0 ", &records->read);
    handshake->has_write_secret |= take_secret(line, "SERVER_TRAFFIC_SECRET_0 ", &records->write);
}

/* In TLS 1.3 the tickets follow Finished, and spend the first sequence numbers of the new keys. */
static void on_message(int writing, int version, int type, const void *data, size_t size, SSL *ssl,
                       void *unused)
{
    (void)version, (void)unused;
    struct tls_handshake *handshake = SSL_get_app_data(ssl);
    if (!writing)
        return;
    if (type == SSL3_RT_HEADER)
        handshake->records_after_finished += handshake->sent_finished;
    else if (type == SSL3_RT_HANDSHAKE && size > 0 && *(const uint8_t *)data == SSL3_MT_FINISHED)
        handshake->sent_finished = true;
}

void tls_handshake_prepare(SSL_CTX *context)
{
    SSL_CTX_set_keylog_callback(context, on_secret);
    SSL_CTX_set_msg_callback(context, on_message);
}

/* ---- Taking the keys over ---- */

static enum tls_cipher cipher_of(const SSL *ssl)
{
    switch (SSL_CIPHER_get_cipher_nid(SSL_get_current_cipher(ssl))) {
    case NID_aes_128_gcm:
        return TLS_AES_128_GCM;
    case NID_aes_256_gcm:
        return TLS_AES_256_GCM;
    case NID_chacha20_poly1305:
        return TLS_CHACHA20_POLY1305;
    default:
        return TLS_CIPHERS;
    }
}

/* A client may ask for smaller records: RFC 6066 section 4. */
static uint16_t fragment_bytes_of(const SSL *ssl)
{
    unsigned code = SSL_SESSION_get_max_fragment_length(SSL_get_session(ssl));
    bool is_limited =
        code >= TLSEXT_max_fragment_length_512 && code <= TLSEXT_max_fragment_length_4096;
    return (uint16_t)(is_limited ? 256U << code : TLS_PLAINTEXT_MAX);
}

static bool take_keys_1_3(struct tls_handshake *handshake)
{
    struct tls_records *records = &handshake->session.records;
    records->write.sequence = handshake->records_after_finished;
    return handshake->has_read_secret && handshake->has_write_secret && tls_derive_1_3(records);
}

static bool take_keys_1_2(struct tls_handshake *handshake)
{
    const SSL *ssl = handshake->ssl;
    struct tls_records *records = &handshake->session.records;
    uint8_t master[TLS_SECRET_MAX], client[TLS_RANDOM_BYTES], server[TLS_RANDOM_BYTES];
    records->read.sequence = 1; /* Each side's Finished was the first record under these keys. */
    records->write.sequence = 1 + handshake->records_after_finished;
    bool taken =
        SSL_SESSION_get_master_key(SSL_get_session(ssl), master, sizeof master) == sizeof master &&
        SSL_get_client_random(ssl, client, sizeof client) == sizeof client &&
        SSL_get_server_random(ssl, server, sizeof server) == sizeof server &&
        tls_derive_1_2(records, master, client, server);
    OPENSSL_cleanse(master, sizeof master);
    return taken;
}

static bool take_session(struct tls_handshake *handshake)
{
    const SSL *ssl = handshake->ssl;
    struct tls_session *session = &handshake->session;
    const char *name = SSL_get_servername(ssl, TLSEXT_NAMETYPE_host_name);
    const uint8_t *protocol;
    unsigned protocol_size;
    SSL_get0_alpn_selected(ssl, &protocol, &protocol_size);
    if (name)
        bytes_copy_text((struct bytes){name, strlen(name)}, session->server_name, TLS_NAME_SIZE);
    if (protocol)
        bytes_copy_text((struct bytes){(const char *)protocol, protocol_size}, session->protocol,
                        TLS_NAME_SIZE);
    session->resumed = SSL_session_reused(ssl);
    session->records.version = (uint16_t)SSL_version(ssl);
    session->records.cipher = (uint8_t)cipher_of(ssl);
    session->records.fragment_bytes = fragment_bytes_of(ssl);

    if (session->records.cipher == TLS_CIPHERS || !handshake->sent_finished || SSL_has_pending(ssl))
        return false;
    return session->records.version == TLS_1_3 ? take_keys_1_3(handshake)
                                               : take_keys_1_2(handshake);
}

/* ---- The handshake ---- */

struct tls_handshake *tls_handshake_new(SSL_CTX *context, int fd)
{
    struct tls_handshake *handshake = calloc(1, sizeof *handshake);
    if (handshake && (handshake->ssl = SSL_new(context)) && SSL_set_fd(handshake->ssl, fd) == 1 &&
        SSL_set_app_data(handshake->ssl, handshake) == 1)
        return handshake;
    tls_handshake_free(handshake);
    ERR_clear_error();
    return NULL;
}

void tls_handshake_free(struct tls_handshake *handshake)
{
    if (!handshake)
        return;
    SSL_free(handshake->ssl);
    OPENSSL_cleanse(handshake, sizeof *handshake);
    free(handshake);
}

static const char *explain_failure(const SSL *ssl, int error)
{
    int reason = ERR_GET_REASON(ERR_peek_error());
    const char *cause = tls_library_take_error();
    if (SSL_get_verify_result(ssl) != X509_V_OK)
        return X509_verify_cert_error_string(SSL_get_verify_result(ssl));
    if (error != SSL_ERROR_SSL || reason == SSL_R_UNEXPECTED_EOF_WHILE_READING)
        return "the client left";
    switch (reason) {
    case SSL_R_HTTP_REQUEST:
    case SSL_R_WRONG_VERSION_NUMBER:
        return "the client does not speak TLS";
    case SSL_R_UNSUPPORTED_PROTOCOL:
        return "unsupported protocol: the client's versions are too old";
    case SSL_R_NO_APPLICATION_PROTOCOL:
        return "no application protocol that the client offers is in alpn";
    case SSL_R_TLSV1_ALERT_UNKNOWN_CA:
    case SSL_R_SSLV3_ALERT_BAD_CERTIFICATE:
    case SSL_R_SSLV3_ALERT_CERTIFICATE_UNKNOWN:
        return "the client does not trust the certificate";
    default:
        return cause;
    }
}

enum tls_progress tls_handshake_step(struct tls_handshake *handshake, const char **cause)
{
    ERR_clear_error(); /* A module may use OpenSSL on this thread too. */
    int error = SSL_get_error(handshake->ssl, SSL_accept(handshake->ssl));
    if (error == SSL_ERROR_WANT_READ)
        return TLS_NEEDS_INPUT;
    if (error == SSL_ERROR_WANT_WRITE)
        return TLS_NEEDS_ROOM;
    if (error == SSL_ERROR_NONE && take_session(handshake))
        return TLS_DONE;
    *cause = error == SSL_ERROR_NONE ? "its keys could not be taken from OpenSSL"
                                     : explain_failure(handshake->ssl, error);
    return TLS_FAILED;
}

const struct tls_session *tls_handshake_session(const struct tls_handshake *handshake)
{
    return &handshake->session;
}
