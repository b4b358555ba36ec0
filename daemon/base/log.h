/*
 * The log: lines on standard error. Any thread.
 *
 * After log_start() a thread of its own does the writing, from a bounded queue, so a slow or stuck
 * reader delays nobody; lines that do not fit are counted, and the count is logged. A message is
 * always one line of printable ASCII, whatever a peer or a user put into it.
 */
#pragma once

#include <stdarg.h>
#include <stdint.h>

#include "base/buffer.h"
#include "base/log_line.h"

int log_start(void);

/* For the lines from now on. Until this is called they are text. */
void log_set_format(enum log_format format);

/* A flood of lines with one `format` is cut short and summed up. See log_entry.h for fields. */
void log_print(enum log_level level, const char *format, ...) __attribute__((format(printf, 2, 3)));

/* The same for a module's line, whose only field is the name of its service, which may be NULL. */
void log_vprint(enum log_level level, const char *service, const char *format, va_list arguments)
    __attribute__((format(printf, 3, 0)));

#define log_error(...) log_print(LOG_LEVEL_ERROR, __VA_ARGS__)
#define log_warning(...) log_print(LOG_LEVEL_WARNING, __VA_ARGS__)
#define log_info(...) log_print(LOG_LEVEL_INFO, __VA_ARGS__)

/* For lines that each record an event of their own, and so are never summed up. */
void log_event(enum log_level level, const char *format, ...) __attribute__((format(printf, 2, 3)));

/* For an event that is already a line. No part of it may come from a peer. */
void log_own_event(const char *line);

/* Logs each line of `problems` as an error, as it stands, so that it can start with FILE:LINE. */
void log_config_errors(const struct buffer *problems);

/* Logs each line as an error, with the usual label. */
void log_errors(const struct buffer *problems);

/* Logs `last_line`, if not NULL, as log_own_event() does, and takes no more. */
void log_finish(const char *last_line);

/* Waits until all is written, and returns whether it is. */
bool log_flush(uint64_t deadline_ms);

/* The lines that the reader has neither got nor been told of, for the next process to report. */
uint64_t log_count_unwritten_lines(void);
void log_add_lost_lines(uint64_t count);
