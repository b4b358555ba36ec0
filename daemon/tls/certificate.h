/*
 * Certificates and keys, read from PEM files. Any thread.
 *
 * A function that reads returns 0; -EINVAL after writing `cause`; or -ENOMEM, -EMFILE or -ENFILE.
 */
#pragma once

#include <openssl/x509.h>

enum { TLS_CAUSE_SIZE = 200 };

struct tls_certificate {
    char *path;
    X509 *leaf;
    STACK_OF(X509) * chain; /* The rest of the file. */
    EVP_PKEY *key;
    int64_t valid_from_s, valid_until_s; /* The leaf's, in Unix time. */
};

/* Reads every certificate in a file. There is at least one. */
int tls_read_certificates(const char *path, STACK_OF(X509) * *all, char cause[TLS_CAUSE_SIZE]);

/* These fill in a zeroed struct, in this order. */
int tls_certificate_read_chain(struct tls_certificate *certificate, const char *path,
                               char cause[TLS_CAUSE_SIZE]);
int tls_certificate_read_key(struct tls_certificate *certificate, const char *path,
                             char cause[TLS_CAUSE_SIZE]);

void tls_certificate_free(struct tls_certificate *certificate);
