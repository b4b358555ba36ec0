/* Keeps what the daemon logs for the test to look at, and prints none of it. */
#pragma once

#include "unit.h"

#include "base/log.h"

static struct buffer fake_log;

__attribute__((format(printf, 2, 3))) void __wrap_log_print(enum log_level level,
                                                            const char *format, ...)
{
    va_list arguments;
    va_start(arguments, format);
    buffer_printf(&fake_log, "<%d>", (int)level);
    buffer_vprintf(&fake_log, format, arguments);
    buffer_append(&fake_log, "\n", 1);
    va_end(arguments);
}

void __wrap_log_event(enum log_level level, const char *format, ...)
    __attribute__((format(printf, 2, 3), alias("__wrap_log_print")));

static inline bool logged(const char *text)
{
    return memmem(buffer_data(&fake_log), buffer_size(&fake_log), text, strlen(text)) != NULL;
}
