/*
 * Appends a line to the file $NONCE_LOG whenever an AEAD cipher is given a key or a nonce to seal
 * with: the pid, the function, the cipher's context, the key and the nonce. "-" means unchanged.
 *
 * lulld's records go through EVP_CipherInit_ex2(), and those of libssl through EVP_CipherInit_ex().
 */
#include <dlfcn.h>
#include <fcntl.h>
#include <openssl/evp.h>
#include <stdint.h>
#include <stdio.h>
#include <stdlib.h>
#include <unistd.h>

enum { HEX_SIZE = 2 * EVP_MAX_KEY_LENGTH + 1, NONCE_BYTES = 12 };

typedef int old_initializer(EVP_CIPHER_CTX *, const EVP_CIPHER *, ENGINE *, const uint8_t *,
                            const uint8_t *, int);
typedef int new_initializer(EVP_CIPHER_CTX *, const EVP_CIPHER *, const uint8_t *, const uint8_t *,
                            int, const OSSL_PARAM *);

static const char *in_hex(const uint8_t *bytes, size_t size, char text[HEX_SIZE])
{
    for (size_t i = 0; bytes && i < size; i++)
        snprintf(text + 2 * i, 3, "%02x", bytes[i]);
    return bytes ? text : "-";
}

static void note(const char *function, const EVP_CIPHER_CTX *context, const uint8_t *key,
                 const uint8_t *nonce)
{
    const char *path = getenv("NONCE_LOG");
    if (!path || (!key && !nonce) || !EVP_CIPHER_CTX_is_encrypting(context) ||
        !(EVP_CIPHER_get_flags(EVP_CIPHER_CTX_get0_cipher(context)) & EVP_CIPH_FLAG_AEAD_CIPHER))
        return;
    char line[3 * HEX_SIZE], key_text[HEX_SIZE] = "", nonce_text[HEX_SIZE] = "";
    int size = snprintf(line, sizeof line, "%d %s %p %s %s\n", getpid(), function, (void *)context,
                        in_hex(key, (size_t)EVP_CIPHER_CTX_get_key_length(context), key_text),
                        in_hex(nonce, NONCE_BYTES, nonce_text));
    int fd = open(path, O_WRONLY | O_APPEND | O_CREAT | O_CLOEXEC, 0600);
    if (fd < 0 || write(fd, line, (size_t)size) != size)
        abort();
    close(fd);
}

static int initialize_old(EVP_CIPHER_CTX *context, const EVP_CIPHER *cipher, ENGINE *engine,
                          const uint8_t *key, const uint8_t *nonce, int sealing)
{
    old_initializer *real = (old_initializer *)dlsym(RTLD_NEXT, "EVP_CipherInit_ex");
    int result = real(context, cipher, engine, key, nonce, sealing);
    if (result == 1)
        note("ex", context, key, nonce);
    return result;
}

static int initialize_new(EVP_CIPHER_CTX *context, const EVP_CIPHER *cipher, const uint8_t *key,
                          const uint8_t *nonce, int sealing, const OSSL_PARAM *params)
{
    new_initializer *real = (new_initializer *)dlsym(RTLD_NEXT, "EVP_CipherInit_ex2");
    int result = real(context, cipher, key, nonce, sealing, params);
    if (result == 1)
        note("ex2", context, key, nonce);
    return result;
}

old_initializer EVP_CipherInit_ex __attribute__((alias("initialize_old")));
new_initializer EVP_CipherInit_ex2 __attribute__((alias("initialize_new")));
