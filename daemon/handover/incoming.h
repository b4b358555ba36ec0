/* Acting on the messages that an old process sends, over a wire or in a carrier. */
#pragma once

#include "handover/wire.h"

/*
 * Receives a message and returns as wire_receive() does. It gives channels to import_unpack(),
 * restores services' state, and adds up counts and lost log lines. The fields of any other message
 * go to `records`, unless that is NULL.
 */
int incoming_receive(struct wire *wire, bool may_refuse, struct list *imported,
                     struct buffer *records);

/* Whether more may follow after that result. It logs a failure that may have cost channels. */
bool incoming_may_continue(int result);
