#include "tls/certificate.h"

#include <errno.h>
#include <fcntl.h>
#include <openssl/err.h>
#include <openssl/pem.h>
#include <string.h>
#include <unistd.h>

#include "base/buffer.h"
#include "tls/library.h"

enum { FILE_BYTES_MAX = 4 * 1024 * 1024 };

static int explain(char cause[TLS_CAUSE_SIZE], const char *what, const char *why)
{
    snprintf(cause, TLS_CAUSE_SIZE, "%s%s", what, why);
    ERR_clear_error();
    return -EINVAL;
}

/* Sets `pem` to read from `text`. The caller frees both, whatever this returns. */
static int open_pem(const char *path, struct buffer *text, BIO **pem, char cause[TLS_CAUSE_SIZE])
{
    if (!tls_library_start())
        return explain(cause, "OpenSSL cannot start: ", tls_library_take_error());
    int fd = open(path, O_RDONLY | O_CLOEXEC | O_NOCTTY | O_NONBLOCK);
    int result = fd < 0 ? -errno : buffer_read_file(text, fd, FILE_BYTES_MAX);
    if (fd >= 0)
        close(fd);
    if (result == -ENOMEM || result == -EMFILE || result == -ENFILE)
        return result;
    if (result < 0)
        return explain(cause, "cannot read it: ", strerror(-result));
    *pem = BIO_new_mem_buf(buffer_data(text), (int)buffer_size(text));
    return *pem ? 0 : -ENOMEM;
}

/* Without this, OpenSSL would ask on the terminal. */
/* NOLINTNEXTLINE(readability-non-const-parameter): OpenSSL gives the type. */
static int on_passphrase(char *passphrase, int size, int writing, void *was_asked)
{
    (void)passphrase, (void)size, (void)writing;
    *(bool *)was_asked = true;
    return -1;
}

static int parse_certificates(BIO *pem, STACK_OF(X509) * all, char cause[TLS_CAUSE_SIZE])
{
    ERR_clear_error();
    for (X509 *next; (next = PEM_read_bio_X509(pem, NULL, on_passphrase, &(bool){false}));) {
        if (!sk_X509_push(all, next)) {
            X509_free(next);
            return -ENOMEM;
        }
    }
    if (ERR_GET_REASON(ERR_peek_last_error()) != PEM_R_NO_START_LINE)
        return explain(cause, "a certificate in it is damaged: ", tls_library_take_error());
    ERR_clear_error();
    return sk_X509_num(all) > 0 ? 0 : explain(cause, "it has no certificate in PEM format", "");
}

int tls_read_certificates(const char *path, STACK_OF(X509) * *all, char cause[TLS_CAUSE_SIZE])
{
    struct buffer text = {.secret = true}; /* The key may be in the same file. */
    BIO *pem = NULL;
    int result = open_pem(path, &text, &pem, cause);
    if (result == 0)
        result = (*all = sk_X509_new_null()) ? parse_certificates(pem, *all, cause) : -ENOMEM;
    BIO_free(pem);
    buffer_free(&text);
    return result;
}

static int64_t unix_time(const ASN1_TIME *time)
{
    struct tm parts;
    return ASN1_TIME_to_tm(time, &parts) == 1 ? timegm(&parts) : 0;
}

int tls_certificate_read_chain(struct tls_certificate *certificate, const char *path,
                               char cause[TLS_CAUSE_SIZE])
{
    if (!(certificate->path = strdup(path)))
        return -ENOMEM;
    int result = tls_read_certificates(path, &certificate->chain, cause);
    if (result < 0)
        return result;
    certificate->leaf = sk_X509_shift(certificate->chain);
    certificate->valid_from_s = unix_time(X509_get0_notBefore(certificate->leaf));
    certificate->valid_until_s = unix_time(X509_get0_notAfter(certificate->leaf));
    return 0;
}

static int parse_key(BIO *pem, struct tls_certificate *certificate, char cause[TLS_CAUSE_SIZE])
{
    bool has_passphrase = false;
    certificate->key = PEM_read_bio_PrivateKey(pem, NULL, on_passphrase, &has_passphrase);
    if (has_passphrase)
        return explain(cause, "it has a passphrase, which lulld cannot ask for; ",
                       "`openssl pkey -in OLD -out NEW` removes it");
    if (!certificate->key)
        return explain(cause, "it has no private key in PEM format", "");
    if (certificate->leaf && X509_check_private_key(certificate->leaf, certificate->key) != 1)
        return explain(cause, "it does not match the first certificate in ", certificate->path);
    return 0;
}

int tls_certificate_read_key(struct tls_certificate *certificate, const char *path,
                             char cause[TLS_CAUSE_SIZE])
{
    struct buffer text = {.secret = true};
    BIO *pem = NULL;
    int result = open_pem(path, &text, &pem, cause);
    if (result == 0)
        result = parse_key(pem, certificate, cause);
    BIO_free(pem);
    buffer_free(&text);
    return result;
}

void tls_certificate_free(struct tls_certificate *certificate)
{
    free(certificate->path);
    X509_free(certificate->leaf);
    sk_X509_pop_free(certificate->chain, X509_free);
    EVP_PKEY_free(certificate->key);
}
