#include "tls/library.h"

#include <malloc.h>
#include <openssl/err.h>
#include <openssl/ssl.h>
#include <pthread.h>
#include <string.h>
#include <sys/param.h>
#include <sys/prctl.h>

static void *allocate(size_t size, const char *file, int line)
{
    (void)file, (void)line;
    return malloc(size);
}

static void wipe_and_free(void *memory, const char *file, int line)
{
    (void)file, (void)line;
    if (memory)
        explicit_bzero(memory, malloc_usable_size(memory));
    free(memory);
}

static void *reallocate(void *old, size_t size, const char *file, int line)
{
    void *moved = size > 0 ? malloc(size) : NULL;
    if (moved && old)
        memcpy(moved, old, MIN(size, malloc_usable_size(old)));
    if (moved || size == 0)
        wipe_and_free(old, file, line);
    return moved;
}

/*
 * SSL_free() leaves a connection's traffic secrets in the heap. OpenSSL refuses this if a module
 * has used it first.
 */
static void wipe_what_is_freed(void)
{
    CRYPTO_set_mem_functions(allocate, reallocate, wipe_and_free);
}

bool tls_library_start(void)
{
    static pthread_once_t once = PTHREAD_ONCE_INIT;
    pthread_once(&once, wipe_what_is_freed);
    prctl(PR_SET_DUMPABLE, 0);
    /* The drain can run inside exit(), after OpenSSL's own exit handler would have. */
    return OPENSSL_init_ssl(OPENSSL_INIT_NO_ATEXIT, NULL) == 1;
}

const char *tls_library_take_error(void)
{
    const char *reason = ERR_reason_error_string(ERR_peek_error());
    ERR_clear_error();
    return reason ? reason : "an error in OpenSSL";
}
