#include "handlers/spool_file.h"

#include <errno.h>
#include <fcntl.h>
#include <libgen.h>
#include <limits.h>
#include <stdio.h>
#include <string.h>
#include <sys/file.h>
#include <sys/param.h>
#include <sys/stat.h>
#include <sys/xattr.h>
#include <unistd.h>

/* On a file that was empty when lulld opened it, and so holds nothing but spool lines. */
#define OWN_MARK "user.lulld.spool"

enum { FILE_MODE = 0640, BLOCK_BYTES = 16 * 1024 };

static int checked(ssize_t result)
{
    return result < 0 ? -errno : 0;
}

static int write_all(int fd, const char *data, size_t size)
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

static int read_block(int fd, char block[BLOCK_BYTES], size_t size, off_t offset)
{
    ssize_t got = pread(fd, block, size, offset);
    return got >= 0 && (size_t)got < size ? -EIO : checked(got);
}

/* A new file is not on disk until its directory is. */
static int sync_directory(const char *path)
{
    char copy[PATH_MAX];
    snprintf(copy, sizeof copy, "%s", path);
    int fd = open(dirname(copy), O_RDONLY | O_DIRECTORY | O_CLOEXEC);
    if (fd < 0)
        return -errno;
    int result = checked(fsync(fd));
    close(fd);
    return result;
}

/* Returns the offset after the last newline, or a negative errno. */
static off_t find_tail(int fd, off_t end)
{
    char block[BLOCK_BYTES];
    for (size_t size = 1; end > 0; size = (size_t)MIN(end, BLOCK_BYTES)) {
        end -= (off_t)size;
        int result = read_block(fd, block, size, end);
        const char *newline = result == 0 ? memrchr(block, '\n', size) : NULL;
        if (result < 0 || newline)
            return newline ? end + (newline - block) + 1 : result;
    }
    return 0;
}

static int set_tail_aside(const struct spool_file *file, int fd, off_t tail, off_t end)
{
    char path[PATH_MAX + sizeof ".torn"], block[BLOCK_BYTES];
    snprintf(path, sizeof path, "%s.torn", file->path);
    int aside = open(path, O_WRONLY | O_APPEND | O_CREAT | O_CLOEXEC, FILE_MODE);
    if (aside < 0)
        return -errno;

    int result = 0;
    for (off_t at = tail; result == 0 && at < end; at += BLOCK_BYTES) {
        size_t size = (size_t)MIN(end - at, BLOCK_BYTES);
        if ((result = read_block(fd, block, size, at)) == 0)
            result = write_all(aside, block, size);
    }
    if (result == 0)
        result = write_all(aside, "\n", 1);
    if (result == 0)
        result = checked(fdatasync(aside));
    close(aside);
    if (result == 0)
        result = sync_directory(path);
    if (result == 0)
        result = checked(ftruncate(fd, tail));
    if (result == 0)
        lull_log(file->service, LULL_WARNING, "moved a torn tail of %jd bytes from %s to %s",
                 (intmax_t)(end - tail), file->path, path);
    return result;
}

/* Under the lock. Makes the file end with a whole line; returns its size, or a negative errno. */
static off_t mend(const struct spool_file *file, int fd)
{
    off_t end = lseek(fd, 0, SEEK_END), tail = end < 0 ? -errno : find_tail(fd, end);
    if (tail < 0 || tail == end)
        return tail;
    if (fgetxattr(fd, OWN_MARK, NULL, 0) >= 0) {
        int result = set_tail_aside(file, fd, tail, end);
        return result < 0 ? result : tail;
    }
    int result = write_all(fd, "\n", 1);
    if (result == 0)
        lull_log(file->service, LULL_WARNING,
                 "ended a torn last line in %s, and kept it: lulld did not make that file",
                 file->path);
    return result < 0 ? result : end + 1;
}

static int prepare(const struct spool_file *file, int fd)
{
    struct stat status;
    if (fstat(fd, &status) < 0 || flock(fd, LOCK_EX) < 0)
        return -errno;
    off_t size = S_ISREG(status.st_mode) ? mend(file, fd) : -EINVAL;
    if (size == 0)
        fsetxattr(fd, OWN_MARK, "1", 1, 0); /* Without it a torn tail is kept, which is safe. */
    flock(fd, LOCK_UN);
    return size == 0 ? sync_directory(file->path) : (int)MIN(size, 0);
}

int spool_file_reopen(struct spool_file *file)
{
    int fd = open(file->path, O_RDWR | O_APPEND | O_CREAT | O_CLOEXEC | O_NOCTTY, FILE_MODE);
    int result = fd < 0 ? -errno : prepare(file, fd);
    if (result < 0) {
        lull_log(file->service, LULL_ERROR, "cannot open %s: %s", file->path,
                 result == -EINVAL ? "it is not a regular file" : strerror(-result));
    } else {
        pthread_mutex_lock(&file->lock);
        int earlier = file->fd;
        file->fd = fd;
        fd = earlier;
        pthread_mutex_unlock(&file->lock);
    }
    if (fd >= 0)
        close(fd);
    return result;
}

int spool_file_open(struct spool_file *file, lull_service *service, const char *path)
{
    *file = (struct spool_file){service, path, PTHREAD_MUTEX_INITIALIZER, -1};
    return spool_file_reopen(file);
}

static int append_locked(const struct spool_file *file, const char *lines, size_t size)
{
    off_t start = mend(file, file->fd);
    if (start < 0)
        return (int)start;
    int result = write_all(file->fd, lines, size);
    if (result == 0)
        result = checked(fdatasync(file->fd));
    /* The senders will be reset and may send it all again, so none of it may stay. */
    if (result < 0 && ftruncate(file->fd, start) < 0)
        lull_log(file->service, LULL_ERROR, "unacknowledged messages stay in %s: %s", file->path,
                 strerror(errno));
    return result;
}

int spool_file_append(struct spool_file *file, const char *lines, size_t size)
{
    pthread_mutex_lock(&file->lock);
    int result = checked(flock(file->fd, LOCK_EX));
    if (result == 0) {
        result = append_locked(file, lines, size);
        flock(file->fd, LOCK_UN);
    }
    pthread_mutex_unlock(&file->lock);
    if (result < 0)
        lull_log(file->service, LULL_ERROR, "cannot store messages in %s: %s", file->path,
                 strerror(-result));
    return result;
}

void spool_file_close(struct spool_file *file)
{
    close(file->fd);
}
