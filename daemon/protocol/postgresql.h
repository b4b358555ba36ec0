/*
 * The tracker for version 3 of PostgreSQL's protocol.
 *
 * A safe point is after a ReadyForQuery that shows no transaction, with no Query, Sync or unsynced
 * extended message outstanding. The goodbye is what PostgreSQL itself says when it is shut down:
 * FATAL with SQLSTATE 57P01 to the client. The upstream gets Terminate. It gives up if the two
 * agree on TLS or GSSAPI encryption, or begin replication.
 */
#pragma once

#include "protocol/tracker.h"

extern const struct tracker postgresql_tracker;

/* What a client asks for with its first bytes, where lulld ends TLS. */
enum postgresql_request {
    POSTGRESQL_ASKS_FOR_TLS,
    POSTGRESQL_ASKS_FOR_GSS,
    POSTGRESQL_CANCELS,
    POSTGRESQL_STARTS_IN_THE_CLEAR,
};

enum { POSTGRESQL_REQUEST_BYTES = 8 };

enum postgresql_request postgresql_parse_request(const uint8_t start[POSTGRESQL_REQUEST_BYTES]);

/* Empty for a cancel request, which is the upstream's to answer. */
struct bytes postgresql_answer_request(enum postgresql_request request);
