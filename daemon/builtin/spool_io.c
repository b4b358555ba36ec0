#include "builtin/spool_io.h"

#include <errno.h>
#include <fcntl.h>
#include <libgen.h>
#include <limits.h>
#include <stdio.h>
#include <unistd.h>

enum { FILE_MODE = 0640 };

int spool_io_open(const char *path)
{
    int fd = open(path, O_RDWR | O_APPEND | O_CREAT | O_CLOEXEC | O_NOCTTY, FILE_MODE);
    return fd < 0 ? -errno : fd;
}

int spool_io_read(int fd, char *data, size_t size, off_t offset)
{
    ssize_t got = TEMP_FAILURE_RETRY(pread(fd, data, size, offset));
    if (got < 0)
        return -errno;
    return (size_t)got < size ? -EIO : 0;
}

int spool_io_write(int fd, const char *data, size_t size)
{
    while (size > 0) {
        ssize_t written = TEMP_FAILURE_RETRY(write(fd, data, size));
        if (written < 0)
            return -errno;
        data += written;
        size -= (size_t)written;
    }
    return 0;
}

int spool_io_sync(int fd)
{
    return fdatasync(fd) < 0 ? -errno : 0;
}

int spool_io_sync_directory(const char *path)
{
    char copy[PATH_MAX];
    snprintf(copy, sizeof copy, "%s", path);
    int fd = open(dirname(copy), O_RDONLY | O_DIRECTORY | O_CLOEXEC);
    if (fd < 0)
        return -errno;
    int result = fsync(fd) < 0 ? -errno : 0;
    close(fd);
    return result;
}
