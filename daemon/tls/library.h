/* OpenSSL as a whole. Any thread. */
#pragma once

#include <stdbool.h>

/*
 * Call it before the process first holds a secret or uses OpenSSL. From then on the process leaves
 * no core dump. Returns false if OpenSSL cannot start.
 */
bool tls_library_start(void);

/* The cause of this thread's last failure, in OpenSSL's words. Empties its queue of errors. */
const char *tls_library_take_error(void);
