/*
 * The keys that protect session tickets. Any thread.
 *
 * The process has one current key and the one before it. They are never written to a file, and a
 * hand-over passes them on, so that clients can resume across it.
 */
#pragma once

#include <openssl/types.h>

#include "base/field.h"

/* Of PROCESS_STATE. */
enum { TAG_TICKET_KEY = 0x0401 };

/* Makes the context issue and accept tickets. Returns false if OpenSSL fails. */
bool tls_tickets_enable(SSL_CTX *context);

void tls_tickets_save(struct buffer *fields);
/* A key that cannot be read costs only full handshakes, so this does not fail. */
void tls_tickets_restore(struct record fields);
