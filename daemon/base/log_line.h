/*
 * An entry of the log as a line, in text or in JSON. Either is printable ASCII and a newline, and
 * fits in one atomic write to a pipe. Any thread.
 */
#pragma once

#include <limits.h>

#include "base/log_entry.h"

enum log_format { LOG_FORMAT_TEXT, LOG_FORMAT_JSON };

/* Returns the line's size. For the journal it starts with the priority, which journald strips. */
size_t log_line_compose(const struct log_entry *entry, enum log_format format, bool to_journal,
                        char text[PIPE_BUF]);
