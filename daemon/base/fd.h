/* Closing a descriptor that came from a call which ThreadSanitizer does not intercept. */
#pragma once

#include <sys/syscall.h>
#include <unistd.h>

/*
 * For a pidfd or a memfd. The sanitizer did not see it opened, so it would take close() for a race
 * with the last thread that used the same number.
 */
static inline void fd_close_uninstrumented(int fd)
{
    syscall(SYS_close, fd);
}
