#include "tls/library.h"

#include <openssl/err.h>
#include <openssl/ssl.h>
#include <sys/prctl.h>

bool tls_library_start(void)
{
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
