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
