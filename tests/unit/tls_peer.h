/* A client that can seal any record, with code that shares nothing with tls/records.c. */
#pragma once

#include <openssl/evp.h>
#include <stdlib.h>
#include <string.h>

#include "tls/records.h"

enum { ALERT = 21, HANDSHAKE = 22, DATA = 23, SUITES = 2 * TLS_CIPHERS };

/* A server's state with made-up keys. The first TLS_CIPHERS suites are of TLS 1.3. */
static inline struct tls_records records_of_suite(unsigned suite)
{
    struct tls_records records = {.version = suite < TLS_CIPHERS ? TLS_1_3 : TLS_1_2,
                                  .cipher = (uint8_t)(suite % TLS_CIPHERS),
                                  .fragment_bytes = TLS_PLAINTEXT_MAX};
    records.read = (struct tls_keys){.secret = {1}, .key = {2}, .iv = {3, [11] = 4}};
    records.write = (struct tls_keys){.secret = {5}, .key = {6}, .iv = {7, [11] = 8}};
    return records;
}

static inline struct tls_records other_end_of(const struct tls_records *records)
{
    return (struct tls_records){.read = records->write,
                                .write = records->read,
                                .version = records->version,
                                .cipher = records->cipher,
                                .fragment_bytes = records->fragment_bytes};
}

/* Writes the record that `reader` expects next, and returns its size. Only TLS 1.3 is padded. */
static inline size_t peer_seal(const struct tls_records *reader, uint8_t type, struct bytes data,
                               size_t padding_bytes, uint8_t *wire)
{
    const EVP_CIPHER *ciphers[] = {EVP_aes_128_gcm(), EVP_aes_256_gcm(), EVP_chacha20_poly1305()};
    bool is_1_3 = reader->version == TLS_1_3;
    size_t explicit_bytes = !is_1_3 && reader->cipher != TLS_CHACHA20_POLY1305 ? 8 : 0;
    size_t size = data.size + (is_1_3 ? 1 + padding_bytes : 0), length = explicit_bytes + size + 16;
    const uint8_t header[] = {is_1_3 ? DATA : type, 3, 3, (uint8_t)(length >> 8), (uint8_t)length};
    uint8_t aad[13] = {[8] = type, 3, 3, (uint8_t)(size >> 8), (uint8_t)size}, nonce[12];
    memcpy(nonce, reader->read.iv, sizeof nonce);
    for (size_t i = 0; i < 8; i++) {
        aad[i] = (uint8_t)(reader->read.sequence >> (56 - 8 * i));
        nonce[4 + i] = aad[i] ^ (explicit_bytes ? 0x5a : nonce[4 + i]);
    }
    uint8_t *body = wire + sizeof header + explicit_bytes;
    memcpy(wire, header, sizeof header);
    memcpy(wire + sizeof header, nonce + 4, explicit_bytes);
    memset(body, 0, size);
    memcpy(body, data.data, data.size);
    if (is_1_3)
        body[data.size] = type;

    int written;
    EVP_CIPHER_CTX *context = EVP_CIPHER_CTX_new();
    if (!EVP_EncryptInit(context, ciphers[reader->cipher], reader->read.key, nonce) ||
        !EVP_EncryptUpdate(context, NULL, &written, is_1_3 ? header : aad, is_1_3 ? 5 : 13) ||
        !EVP_EncryptUpdate(context, body, &written, body, (int)size) ||
        !EVP_EncryptFinal(context, body + size, &written) ||
        !EVP_CIPHER_CTX_ctrl(context, EVP_CTRL_AEAD_GET_TAG, 16, body + size))
        abort();
    EVP_CIPHER_CTX_free(context);
    return sizeof header + length;
}
