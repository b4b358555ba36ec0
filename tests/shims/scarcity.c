/* Every malloc() of 1 KiB or more fails for as long as the file $TEST_SCARCITY exists. */
#include <errno.h>
#include <stdlib.h>
#include <unistd.h>

void *real_malloc(size_t size) __asm__("__libc_malloc");

void *malloc(size_t size)
{
    const char *sign = size >= 1024 ? getenv("TEST_SCARCITY") : NULL;
    if (!sign || access(sign, F_OK) < 0)
        return real_malloc(size);
    errno = ENOMEM;
    return NULL;
}
