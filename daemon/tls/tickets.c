#include "tls/tickets.h"

#include <openssl/core_names.h>
#include <openssl/rand.h>
#include <openssl/ssl.h>
#include <pthread.h>
#include <string.h>

#include "base/clock.h"
#include "base/list.h"
#include "tls/library.h"

/* A key issues tickets for this long, and each of them lasts as long again. */
enum { LIFETIME_MS = 6 * 3600 * 1000 };

enum { TAG_MATERIAL = 1, TAG_MADE_MS };

struct ticket_key {
    struct {
        uint8_t name[16], cipher[32], mac[32];
    } material;
    uint64_t made_ms; /* 0 if there is none. */
};

static pthread_mutex_t lock = PTHREAD_MUTEX_INITIALIZER;
static struct ticket_key keys[2]; /* The newest first. */

/* Under the lock. Returns whether there is a current key. */
static bool rotate_if_due(void)
{
    uint64_t now_ms = clock_now_ms();
    if (keys[0].made_ms && now_ms < keys[0].made_ms + LIFETIME_MS)
        return true;
    OPENSSL_cleanse(&keys[1], sizeof keys[1]);
    if (now_ms < keys[0].made_ms + LIFETIME_MS + LIFETIME_MS)
        keys[1] = keys[0];
    bool made = RAND_priv_bytes((uint8_t *)&keys[0].material, sizeof keys[0].material) == 1;
    keys[0].made_ms = made ? now_ms : 0;
    return made;
}

/* Copies the key of that name, or with NULL the current one. Returns its index, or -1. */
static int find_key(const uint8_t *name, struct ticket_key *key)
{
    int found = -1;
    pthread_mutex_lock(&lock);
    bool has_key = rotate_if_due();
    for (int i = 0; has_key && found < 0 && i < (int)COUNT_OF(keys); i++) {
        if (keys[i].made_ms &&
            (!name || memcmp(name, keys[i].material.name, sizeof key->material.name) == 0)) {
            *key = keys[i];
            found = i;
        }
    }
    pthread_mutex_unlock(&lock);
    return found;
}

/* Returns 0 for no ticket, 1 for a good one, 2 for one to be replaced, and -1 for a failure. */
static int on_ticket(SSL *ssl, uint8_t *name, uint8_t *iv, EVP_CIPHER_CTX *cipher, EVP_MAC_CTX *mac,
                     int issuing)
{
    struct ticket_key key;
    int index = find_key(issuing ? NULL : name, &key);
    if (index < 0)
        return 0;
    if (issuing)
        memcpy(name, key.material.name, sizeof key.material.name);
    const OSSL_PARAM params[] = {
        OSSL_PARAM_construct_octet_string(OSSL_MAC_PARAM_KEY, key.material.mac,
                                          sizeof key.material.mac),
        OSSL_PARAM_construct_utf8_string(OSSL_MAC_PARAM_DIGEST, "SHA256", 0), OSSL_PARAM_END};
    bool keyed = (!issuing || RAND_bytes(iv, EVP_MAX_IV_LENGTH) == 1) &&
                 EVP_CipherInit_ex2(cipher, EVP_aes_256_cbc(), key.material.cipher, iv, issuing,
                                    NULL) == 1 &&
                 EVP_MAC_CTX_set_params(mac, params) == 1;
    OPENSSL_cleanse(&key, sizeof key);
    if (!keyed)
        return -1;
    /* A client of TLS 1.3 uses each ticket once. */
    return !issuing && (index > 0 || SSL_version(ssl) == TLS1_3_VERSION) ? 2 : 1;
}

/* Each resumption brings a fresh ticket, so a client could otherwise outlive its certificate. */
static SSL_TICKET_RETURN on_session(SSL *ssl, SSL_SESSION *session, const uint8_t *name,
                                    size_t name_size, SSL_TICKET_STATUS status, void *unused)
{
    (void)ssl, (void)name, (void)name_size, (void)unused;
    if (status != SSL_TICKET_SUCCESS && status != SSL_TICKET_SUCCESS_RENEW)
        return SSL_TICKET_RETURN_IGNORE_RENEW;
    const X509 *client = SSL_SESSION_get0_peer(session);
    if (client && X509_cmp_current_time(X509_get0_notAfter(client)) <= 0)
        return SSL_TICKET_RETURN_IGNORE_RENEW;
    return status == SSL_TICKET_SUCCESS ? SSL_TICKET_RETURN_USE : SSL_TICKET_RETURN_USE_RENEW;
}

bool tls_tickets_enable(SSL_CTX *context)
{
    pthread_mutex_lock(&lock);
    bool has_key = rotate_if_due();
    pthread_mutex_unlock(&lock);
    SSL_CTX_set_session_cache_mode(context, SSL_SESS_CACHE_OFF);
    SSL_CTX_set_timeout(context, LIFETIME_MS / 1000);
    return has_key && SSL_CTX_set_tlsext_ticket_key_evp_cb(context, on_ticket) == 1 &&
           SSL_CTX_set_session_ticket_cb(context, NULL, on_session, NULL) == 1;
}

void tls_tickets_save(struct buffer *fields)
{
    fields->secret = true;
    pthread_mutex_lock(&lock);
    for (const struct ticket_key *key = keys; key < keys + COUNT_OF(keys) && key->made_ms; key++) {
        size_t begun = field_begin(fields, TAG_TICKET_KEY);
        field_put_bytes(fields, TAG_MATERIAL,
                        (struct bytes){(const char *)&key->material, sizeof key->material});
        field_put_number(fields, TAG_MADE_MS, key->made_ms);
        field_end(fields, begun);
    }
    pthread_mutex_unlock(&lock);
}

void tls_tickets_restore(struct record fields)
{
    struct record saved;
    pthread_mutex_lock(&lock);
    for (size_t i = 0; i < COUNT_OF(keys) && field_next(&fields, TAG_TICKET_KEY, &saved); i++) {
        struct bytes material = field_get_bytes(&saved, TAG_MATERIAL);
        uint64_t made_ms = field_get_number(&saved, TAG_MADE_MS, clock_now_ms());
        if (saved.failed || material.size != sizeof keys[i].material || !tls_library_start())
            break;
        memcpy(&keys[i].material, material.data, material.size);
        keys[i].made_ms = made_ms;
    }
    pthread_mutex_unlock(&lock);
}
