#include "tls/records.h"

#include <endian.h>
#include <openssl/core_names.h>
#include <openssl/evp.h>
#include <openssl/kdf.h>
#include <string.h>

enum { TYPE_ALERT = 21, TYPE_HANDSHAKE = 22, TYPE_DATA = 23 };
enum { LEVEL_WARNING = 1, LEVEL_FATAL = 2 };
enum { MAC_BYTES = 16, NONCE_BYTES = 12, SEQUENCE_BYTES = 8, AAD_BYTES_MAX = 13 };

/*
 * One AES-GCM key may seal 2^24.5 full records (RFC 8446 section 5.5). That bound counts cipher
 * blocks, so in TLS 1.2, where reaching it ends the connection, it is kept in bytes.
 */
#define KEY_UPDATE_RECORDS (UINT64_C(1) << 24)
#define KEY_USAGE_HIGH_BYTES (KEY_UPDATE_RECORDS * TLS_PLAINTEXT_MAX)
#define KEY_USAGE_MAX_BYTES (KEY_USAGE_HIGH_BYTES / 5 * 7)

/* Its type, its length, and update_not_requested. */
static const uint8_t key_update[TLS_KEY_UPDATE_BYTES] = {24, 0, 0, 1, 0};

/* In every suite that lulld offers, the cipher decides the hash. */
static const struct suite {
    const char *cipher, *hash;
    size_t key_bytes, hash_bytes;
} suites[TLS_CIPHERS] = {
    [TLS_AES_128_GCM] = {"AES-128-GCM", "SHA256", 16, 32},
    [TLS_AES_256_GCM] = {"AES-256-GCM", "SHA384", 32, 48},
    [TLS_CHACHA20_POLY1305] = {"ChaCha20-Poly1305", "SHA256", 32, 32},
};

const char *tls_cipher_name(enum tls_cipher cipher)
{
    return suites[cipher].cipher;
}

static bool is_gcm_in_1_2(const struct tls_records *records)
{
    return records->version == TLS_1_2 && records->cipher != TLS_CHACHA20_POLY1305;
}

/* The part of the nonce that stands in the record, ahead of the ciphertext. */
static size_t explicit_nonce_bytes(const struct tls_records *records)
{
    return is_gcm_in_1_2(records) ? SEQUENCE_BYTES : 0;
}

size_t tls_overhead_bytes(const struct tls_records *records)
{
    size_t inner_type_bytes = records->version == TLS_1_3;
    return TLS_HEADER_BYTES + explicit_nonce_bytes(records) + inner_type_bytes + MAC_BYTES;
}

size_t tls_record_bytes(const uint8_t header[TLS_HEADER_BYTES])
{
    return TLS_HEADER_BYTES + (size_t)(header[3] << 8 | header[4]);
}

/* ---- Keys ---- */

static bool derive(const char *algorithm, const OSSL_PARAM *params, uint8_t *out, size_t size)
{
    EVP_KDF *kdf = EVP_KDF_fetch(NULL, algorithm, NULL);
    EVP_KDF_CTX *context = EVP_KDF_CTX_new(kdf);
    bool derived = context && EVP_KDF_derive(context, out, size, params) == 1;
    EVP_KDF_CTX_free(context);
    EVP_KDF_free(kdf);
    return derived;
}

/* HKDF-Expand-Label with an empty context: RFC 8446 section 7.1. */
static bool expand_label(const struct suite *suite, uint8_t *secret, char *label, uint8_t *out,
                         size_t size)
{
    int mode = EVP_KDF_HKDF_MODE_EXPAND_ONLY;
    const OSSL_PARAM params[] = {
        OSSL_PARAM_construct_int(OSSL_KDF_PARAM_MODE, &mode),
        OSSL_PARAM_construct_utf8_string(OSSL_KDF_PARAM_DIGEST, (char *)suite->hash, 0),
        OSSL_PARAM_construct_octet_string(OSSL_KDF_PARAM_KEY, secret, suite->hash_bytes),
        OSSL_PARAM_construct_octet_string(OSSL_KDF_PARAM_PREFIX, "tls13 ", strlen("tls13 ")),
        OSSL_PARAM_construct_octet_string(OSSL_KDF_PARAM_LABEL, label, strlen(label)),
        OSSL_PARAM_END};
    return derive(OSSL_KDF_NAME_TLS1_3_KDF, params, out, size);
}

/* RFC 8446 section 7.3. */
static bool derive_from_secret(const struct suite *suite, struct tls_keys *keys)
{
    return expand_label(suite, keys->secret, "key", keys->key, suite->key_bytes) &&
           expand_label(suite, keys->secret, "iv", keys->iv, sizeof keys->iv);
}

bool tls_derive_1_3(struct tls_records *records)
{
    const struct suite *suite = &suites[records->cipher];
    return derive_from_secret(suite, &records->read) && derive_from_secret(suite, &records->write);
}

/* RFC 8446 section 7.2. If it fails, it leaves keys that neither seal nor open. */
static bool update_keys(const struct suite *suite, struct tls_keys *keys)
{
    struct tls_keys next = {.sequence = 0};
    bool derived =
        expand_label(suite, keys->secret, "traffic upd", next.secret, suite->hash_bytes) &&
        derive_from_secret(suite, &next);
    *keys = derived ? next : (struct tls_keys){.sequence = UINT64_MAX};
    OPENSSL_cleanse(&next, sizeof next);
    return derived;
}

/* RFC 5246 section 6.3. The block has the client's key, the server's, and then their IVs. */
bool tls_derive_1_2(struct tls_records *records, const uint8_t master_secret[TLS_SECRET_MAX],
                    const uint8_t client_random[TLS_RANDOM_BYTES],
                    const uint8_t server_random[TLS_RANDOM_BYTES])
{
    const struct suite *suite = &suites[records->cipher];
    const OSSL_PARAM params[] = {
        OSSL_PARAM_construct_utf8_string(OSSL_KDF_PARAM_DIGEST, (char *)suite->hash, 0),
        OSSL_PARAM_construct_octet_string(OSSL_KDF_PARAM_SECRET, (void *)master_secret,
                                          TLS_SECRET_MAX),
        OSSL_PARAM_construct_octet_string(OSSL_KDF_PARAM_SEED, "key expansion",
                                          strlen("key expansion")),
        OSSL_PARAM_construct_octet_string(OSSL_KDF_PARAM_SEED, (void *)server_random,
                                          TLS_RANDOM_BYTES),
        OSSL_PARAM_construct_octet_string(OSSL_KDF_PARAM_SEED, (void *)client_random,
                                          TLS_RANDOM_BYTES),
        OSSL_PARAM_END};
    size_t key_bytes = suite->key_bytes, iv_bytes = NONCE_BYTES - explicit_nonce_bytes(records);
    uint8_t block[2 * (sizeof records->read.key + sizeof records->read.iv)] = {0};
    bool derived = derive(OSSL_KDF_NAME_TLS1_PRF, params, block, 2 * (key_bytes + iv_bytes));
    memcpy(records->read.key, block, key_bytes);
    memcpy(records->write.key, block + key_bytes, key_bytes);
    memcpy(records->read.iv, block + 2 * key_bytes, iv_bytes);
    memcpy(records->write.iv, block + 2 * key_bytes + iv_bytes, iv_bytes);
    OPENSSL_cleanse(block, sizeof block);
    return derived;
}

bool tls_needs_key_update(const struct tls_records *records)
{
    return records->version == TLS_1_3 &&
           (records->owes_key_update || records->write.sequence >= KEY_UPDATE_RECORDS - 1);
}

bool tls_is_near_key_limit(const struct tls_records *records)
{
    return is_gcm_in_1_2(records) && records->key_usage_bytes >= KEY_USAGE_HIGH_BYTES;
}

/* ---- The cipher ---- */

static EVP_CIPHER_CTX *context_for(struct tls_ciphers *ciphers, enum tls_cipher cipher)
{
    if (ciphers->contexts[cipher])
        return ciphers->contexts[cipher];
    EVP_CIPHER *algorithm = EVP_CIPHER_fetch(NULL, suites[cipher].cipher, NULL);
    EVP_CIPHER_CTX *context = EVP_CIPHER_CTX_new();
    if (algorithm && context && EVP_CipherInit_ex2(context, algorithm, NULL, NULL, 1, NULL) == 1)
        ciphers->contexts[cipher] = context;
    else
        EVP_CIPHER_CTX_free(context);
    EVP_CIPHER_free(algorithm);
    return ciphers->contexts[cipher];
}

void tls_ciphers_free(struct tls_ciphers *ciphers)
{
    for (size_t i = 0; i < TLS_CIPHERS; i++)
        EVP_CIPHER_CTX_free(ciphers->contexts[i]);
    *ciphers = (struct tls_ciphers){0};
}

void tls_ciphers_wipe(struct tls_ciphers *ciphers, enum tls_cipher cipher)
{
    static const struct tls_keys none;
    EVP_CIPHER_CTX *context = ciphers->contexts[cipher];
    if (context && EVP_CipherInit_ex2(context, NULL, none.key, none.iv, 0, NULL) != 1)
        tls_ciphers_free(ciphers);
}

/* With a NULL `out`, the input is additional data. */
static bool run_cipher(EVP_CIPHER_CTX *context, uint8_t *out, const void *in, size_t size)
{
    int written;
    return size == 0 || EVP_CipherUpdate(context, out, &written, in, (int)size) == 1;
}

static bool end_cipher(EVP_CIPHER_CTX *context)
{
    uint8_t nothing[MAC_BYTES];
    int written;
    return EVP_CipherFinal_ex(context, nothing, &written) == 1;
}

/*
 * Spends a sequence number on the record at `wire`, whose header and explicit nonce are in place.
 * Returns a context that has its key, its nonce and its additional data; or NULL.
 */
static EVP_CIPHER_CTX *begin_cipher(struct tls_records *records, struct tls_ciphers *ciphers,
                                    bool sealing, const uint8_t *wire)
{
    struct tls_keys *keys = sealing ? &records->write : &records->read;
    if (keys->sequence == UINT64_MAX)
        return NULL;
    uint8_t aad[AAD_BYTES_MAX], nonce[NONCE_BYTES];
    uint64_t sequence = htobe64(keys->sequence++);
    memcpy(aad, &sequence, SEQUENCE_BYTES);

    memcpy(nonce, keys->iv, NONCE_BYTES);
    uint8_t *counter = nonce + NONCE_BYTES - SEQUENCE_BYTES;
    if (is_gcm_in_1_2(records))
        memcpy(counter, wire + TLS_HEADER_BYTES, SEQUENCE_BYTES);
    else
        for (size_t i = 0; i < SEQUENCE_BYTES; i++)
            counter[i] ^= aad[i];

    /* TLS 1.2 has the sequence number, the type, the version and the length of the plaintext. */
    uint16_t length = htobe16((uint16_t)(tls_record_bytes(wire) - tls_overhead_bytes(records)));
    memcpy(aad + SEQUENCE_BYTES, wire, TLS_HEADER_BYTES - sizeof length);
    memcpy(aad + sizeof aad - sizeof length, &length, sizeof length);

    EVP_CIPHER_CTX *context = context_for(ciphers, records->cipher);
    bool begun = context &&
                 EVP_CipherInit_ex2(context, NULL, keys->key, nonce, sealing, NULL) == 1 &&
                 (records->version == TLS_1_3 ? run_cipher(context, NULL, wire, TLS_HEADER_BYTES)
                                              : run_cipher(context, NULL, aad, sizeof aad));
    return begun ? context : NULL;
}

/* ---- Sealing ---- */

static bool seal(struct tls_records *records, struct tls_ciphers *ciphers, uint8_t type,
                 const void *data, size_t size, uint8_t *wire)
{
    bool hides_type = records->version == TLS_1_3;
    size_t length = size + tls_overhead_bytes(records) - TLS_HEADER_BYTES;
    const uint8_t header[] = {hides_type ? TYPE_DATA : type, 3, 3, (uint8_t)(length >> 8),
                              (uint8_t)length};
    uint64_t sequence = htobe64(records->write.sequence);
    memcpy(wire, header, sizeof header);
    memcpy(wire + sizeof header, &sequence, explicit_nonce_bytes(records));
    records->key_usage_bytes += length;

    uint8_t *body = wire + sizeof header + explicit_nonce_bytes(records);
    uint8_t *tag = body + size + hides_type;
    EVP_CIPHER_CTX *context = begin_cipher(records, ciphers, true, wire);
    return context && run_cipher(context, body, data, size) &&
           run_cipher(context, body + size, &type, hides_type) && end_cipher(context) &&
           EVP_CIPHER_CTX_ctrl(context, EVP_CTRL_AEAD_GET_TAG, MAC_BYTES, tag) == 1;
}

bool tls_seal_data(struct tls_records *records, struct tls_ciphers *ciphers, struct bytes data,
                   uint8_t *wire)
{
    if (is_gcm_in_1_2(records) && records->key_usage_bytes >= KEY_USAGE_MAX_BYTES)
        return false;
    records->records_without_data = 0; /* A peer that only reads may update its keys for ever. */
    return seal(records, ciphers, TYPE_DATA, data.data, data.size, wire);
}

bool tls_seal_alert(struct tls_records *records, struct tls_ciphers *ciphers, enum tls_alert alert,
                    uint8_t *wire)
{
    bool is_warning = alert == TLS_CLOSE_NOTIFY || alert == TLS_NO_RENEGOTIATION;
    const uint8_t body[TLS_ALERT_BYTES] = {is_warning ? LEVEL_WARNING : LEVEL_FATAL,
                                           (uint8_t)alert};
    return seal(records, ciphers, TYPE_ALERT, body, sizeof body, wire);
}

bool tls_seal_key_update(struct tls_records *records, struct tls_ciphers *ciphers, uint8_t *wire)
{
    bool sealed = seal(records, ciphers, TYPE_HANDSHAKE, key_update, sizeof key_update, wire);
    records->owes_key_update = false;
    records->key_usage_bytes = 0;
    return update_keys(&suites[records->cipher], &records->write) && sealed;
}

/* ---- Opening ---- */

static struct tls_opened refuse(enum tls_alert alert)
{
    return (struct tls_opened){.result = TLS_BAD, .alert = alert};
}

/* For a good record that has nothing for the application. */
static struct tls_opened skip(struct tls_records *records)
{
    if (records->records_without_data == TLS_RECORDS_WITHOUT_DATA_MAX)
        return refuse(TLS_UNEXPECTED_MESSAGE);
    records->records_without_data++;
    return (struct tls_opened){.result = TLS_DATA, .data = BYTES("")};
}

static struct tls_opened on_alert(struct tls_records *records, const uint8_t *body, size_t size)
{
    if (size != TLS_ALERT_BYTES)
        return refuse(size == 0 ? TLS_UNEXPECTED_MESSAGE : TLS_DECODE_ERROR);
    if (records->version == TLS_1_2 && body[0] != LEVEL_WARNING)
        return (struct tls_opened){.result = TLS_ABORTED};
    if (body[1] == TLS_CLOSE_NOTIFY)
        return (struct tls_opened){.result = TLS_CLOSED};
    if (records->version == TLS_1_2 || body[1] == TLS_USER_CANCELED)
        return skip(records);
    return (struct tls_opened){.result = TLS_ABORTED};
}

/* KeyUpdate is the only message that a client may send now, and it must end its record. */
static struct tls_opened on_handshake(struct tls_records *records, const uint8_t *body, size_t size)
{
    if (records->version == TLS_1_2)
        return refuse(TLS_NO_RENEGOTIATION);
    if (size == 0)
        return refuse(TLS_UNEXPECTED_MESSAGE);
    for (; size > 0 && records->key_update_bytes < sizeof key_update - 1; body++, size--) {
        if (*body != key_update[records->key_update_bytes])
            return refuse(records->key_update_bytes == 0 ? TLS_UNEXPECTED_MESSAGE
                                                         : TLS_DECODE_ERROR);
        records->key_update_bytes++;
    }
    if (size == 0)
        return skip(records);
    if (size > 1)
        return refuse(TLS_UNEXPECTED_MESSAGE);
    if (*body > 1)
        return refuse(TLS_ILLEGAL_PARAMETER);
    records->key_update_bytes = 0;
    records->owes_key_update |= *body == 1;
    return update_keys(&suites[records->cipher], &records->read) ? skip(records)
                                                                 : refuse(TLS_INTERNAL_ERROR);
}

static struct tls_opened on_plaintext(struct tls_records *records, uint8_t type,
                                      const uint8_t *body, size_t size)
{
    if (type == TYPE_HANDSHAKE)
        return on_handshake(records, body, size);
    if (records->key_update_bytes > 0 || (type != TYPE_ALERT && type != TYPE_DATA))
        return refuse(TLS_UNEXPECTED_MESSAGE);
    if (type == TYPE_ALERT)
        return on_alert(records, body, size);
    if (size == 0)
        return skip(records);
    records->records_without_data = 0;
    return (struct tls_opened){.result = TLS_DATA, .data = {(const char *)body, size}};
}

static struct tls_opened open_whole(struct tls_records *records, struct tls_ciphers *ciphers,
                                    uint8_t *wire, size_t record_bytes)
{
    size_t ahead_bytes = TLS_HEADER_BYTES + explicit_nonce_bytes(records);
    if (record_bytes < ahead_bytes + MAC_BYTES)
        return refuse(TLS_BAD_RECORD_MAC);
    uint8_t *body = wire + ahead_bytes;
    size_t size = record_bytes - ahead_bytes - MAC_BYTES;
    EVP_CIPHER_CTX *context = begin_cipher(records, ciphers, false, wire);
    if (!context || !run_cipher(context, body, body, size) ||
        EVP_CIPHER_CTX_ctrl(context, EVP_CTRL_AEAD_SET_TAG, MAC_BYTES, body + size) != 1)
        return refuse(TLS_INTERNAL_ERROR);
    if (!end_cipher(context))
        return refuse(TLS_BAD_RECORD_MAC);
    if (records->version == TLS_1_2)
        return on_plaintext(records, wire[0], body, size);

    while (size > 0 && body[size - 1] == 0) /* The true type is followed by padding. */
        size--;
    return size == 0 ? refuse(TLS_UNEXPECTED_MESSAGE)
                     : on_plaintext(records, body[size - 1], body, size - 1);
}

struct tls_opened tls_open(struct tls_records *records, struct tls_ciphers *ciphers, uint8_t *wire,
                           size_t size)
{
    if (size < TLS_HEADER_BYTES)
        return (struct tls_opened){.result = TLS_INCOMPLETE};
    uint8_t lowest_type = records->version == TLS_1_3 ? TYPE_DATA : TYPE_ALERT;
    if (wire[0] < lowest_type || wire[0] > TYPE_DATA)
        return refuse(TLS_UNEXPECTED_MESSAGE);
    if (records->version == TLS_1_2 && (wire[1] << 8 | wire[2]) != TLS_1_2)
        return refuse(TLS_PROTOCOL_VERSION);
    /* The overhead is fixed, so the header already shows a plaintext that is too long. */
    size_t record_bytes = tls_record_bytes(wire);
    if (record_bytes > TLS_PLAINTEXT_MAX + tls_overhead_bytes(records))
        return refuse(TLS_RECORD_OVERFLOW);
    if (size < record_bytes)
        return (struct tls_opened){.result = TLS_INCOMPLETE};

    struct tls_opened opened = open_whole(records, ciphers, wire, record_bytes);
    opened.record_bytes = record_bytes;
    return opened;
}
