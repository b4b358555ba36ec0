/* Asking a server, in its own protocol, whether it is ready for clients. Pure functions. */
#pragma once

#include "protocol/tracking.h"

enum { READINESS_ANSWER_BYTES = 256 }; /* No more than this is ever needed. */

enum readiness { READINESS_UNDECIDED, READINESS_READY, READINESS_NOT_READY };

/* `host` and `path` are for HTTP, and hold no space or control character. */
void readiness_put_question(enum protocol protocol, const char *host, const char *path,
                            struct buffer *out);

/* Reads the answer so far. If the server is not ready, says why, in words of its own. */
enum readiness readiness_read_answer(enum protocol protocol, struct bytes answer, char *cause,
                                     size_t cause_size);
