/*
 * A disk that a test controls through files in the folder $TEST_DISK. Each fdatasync() adds a byte
 * to "syncs", waits for as long as "hold" exists, and fails with EIO if "fail" does.
 */
#include <errno.h>
#include <fcntl.h>
#include <stdlib.h>
#include <sys/syscall.h>
#include <unistd.h>

static int controlled_sync(int fd)
{
    const char *path = getenv("TEST_DISK");
    int folder = open(path ? path : "", O_PATH | O_CLOEXEC);
    int syncs = openat(folder, "syncs", O_WRONLY | O_CREAT | O_APPEND | O_CLOEXEC, 0600);
    if (write(syncs, ".", 1) != 1)
        abort();
    while (faccessat(folder, "hold", F_OK, 0) == 0)
        usleep(1000);
    int fails = faccessat(folder, "fail", F_OK, 0) == 0;
    close(syncs);
    close(folder);
    errno = EIO;
    return fails ? -1 : (int)syscall(SYS_fdatasync, fd);
}

__typeof__(fdatasync) fdatasync __attribute__((alias("controlled_sync")));
