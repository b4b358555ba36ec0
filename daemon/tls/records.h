/*
 * The TLS record layer, for the server's side of a connection whose handshake is over: RFC 8446
 * sections 4.6.3, 5, 6 and 7, and RFC 5246 section 6 with RFC 5288 and RFC 7905. No I/O, and no
 * locking.
 *
 * lulld frames records itself because no library can export a live connection. The state is plain
 * data, so a hand-over can move it. OpenSSL does all the cryptography.
 *
 * Sealing two records with one sequence number would give away the plaintext and allow forgery. So
 * only one copy of the state may ever seal, and a number is spent whether or not its record is
 * sent.
 */
#pragma once

#include <openssl/types.h>

#include "base/record.h"

enum {
    TLS_HEADER_BYTES = 5,
    TLS_PLAINTEXT_MAX = 16384,
    TLS_OVERHEAD_MAX = TLS_HEADER_BYTES + 8 + 16,
    TLS_RECORD_MAX = TLS_PLAINTEXT_MAX + TLS_OVERHEAD_MAX,
    TLS_SECRET_MAX = 48,
    TLS_RANDOM_BYTES = 32,
    TLS_KEY_UPDATE_BYTES = 5,
    TLS_ALERT_BYTES = 2,
    TLS_RECORDS_WITHOUT_DATA_MAX = 32, /* In a row: empty ones, warnings and key updates. */
};

/* The numbers of these three are part of the hand-over format. */
enum tls_version { TLS_1_2 = 0x0303, TLS_1_3 = 0x0304 };
enum tls_cipher { TLS_AES_128_GCM, TLS_AES_256_GCM, TLS_CHACHA20_POLY1305, TLS_CIPHERS };
enum tls_alert {
    TLS_CLOSE_NOTIFY = 0,
    TLS_UNEXPECTED_MESSAGE = 10,
    TLS_BAD_RECORD_MAC = 20,
    TLS_RECORD_OVERFLOW = 22,
    TLS_ILLEGAL_PARAMETER = 47,
    TLS_DECODE_ERROR = 50,
    TLS_PROTOCOL_VERSION = 70,
    TLS_INTERNAL_ERROR = 80,
    TLS_USER_CANCELED = 90,
    TLS_NO_RENEGOTIATION = 100,
};

/* Of one direction. */
struct tls_keys {
    uint8_t secret[TLS_SECRET_MAX]; /* TLS 1.3 only: the next keys are derived from it. */
    uint8_t key[32], iv[12];
    uint64_t sequence;
};

struct tls_records {
    struct tls_keys read, write;
    uint64_t key_usage_bytes; /* What the write key has sealed. */
    uint16_t version;
    uint16_t fragment_bytes; /* The most plaintext that the peer takes in one record. */
    uint8_t cipher;
    uint8_t key_update_bytes; /* How much has arrived of a KeyUpdate that spans records. */
    uint8_t records_without_data;
    bool owes_key_update;
};

/* One thread's cipher contexts, made on demand and keyed for each record. Starts as all zeroes. */
struct tls_ciphers {
    EVP_CIPHER_CTX *contexts[TLS_CIPHERS];
};

void tls_ciphers_free(struct tls_ciphers *ciphers);
/* A context keeps the last key that it was given. This overwrites it. */
void tls_ciphers_wipe(struct tls_ciphers *ciphers, enum tls_cipher cipher);
const char *tls_cipher_name(enum tls_cipher cipher);

/* Each needs `version` and `cipher`, and returns false if OpenSSL fails. */
bool tls_derive_1_3(struct tls_records *records); /* From the two secrets. */
bool tls_derive_1_2(struct tls_records *records, const uint8_t master_secret[TLS_SECRET_MAX],
                    const uint8_t client_random[TLS_RANDOM_BYTES],
                    const uint8_t server_random[TLS_RANDOM_BYTES]);

/* How much longer a sealed record is than its plaintext. */
size_t tls_overhead_bytes(const struct tls_records *records);

/* The size of a whole record, by its header. */
size_t tls_record_bytes(const uint8_t header[TLS_HEADER_BYTES]);

struct tls_opened {
    enum {
        TLS_INCOMPLETE,
        TLS_DATA,    /* `data` may be empty. */
        TLS_CLOSED,  /* By close_notify. From here on, no further record may be opened. */
        TLS_ABORTED, /* By the peer's alert. */
        TLS_BAD,     /* `alert` is the one to send. */
    } result;
    enum tls_alert alert;
    size_t record_bytes;
    struct bytes data;
};

/* Opens the first record in `wire`, in place. */
struct tls_opened tls_open(struct tls_records *records, struct tls_ciphers *ciphers, uint8_t *wire,
                           size_t size);

/* Each writes one record, and returns false if it cannot. `data` is `fragment_bytes` at most. */
bool tls_seal_data(struct tls_records *records, struct tls_ciphers *ciphers, struct bytes data,
                   uint8_t *wire);
bool tls_seal_alert(struct tls_records *records, struct tls_ciphers *ciphers, enum tls_alert alert,
                    uint8_t *wire);
bool tls_seal_key_update(struct tls_records *records, struct tls_ciphers *ciphers, uint8_t *wire);

/* Whether tls_seal_key_update() must come before the next data. */
bool tls_needs_key_update(const struct tls_records *records);

/* Whether the connection should end soon: its key is near its limit, and TLS 1.2 has no other. */
bool tls_is_near_key_limit(const struct tls_records *records);
