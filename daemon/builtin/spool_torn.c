#include "builtin/spool_torn.h"

#include <errno.h>
#include <limits.h>
#include <stdio.h>
#include <string.h>
#include <sys/file.h>
#include <sys/param.h>
#include <sys/xattr.h>
#include <unistd.h>

#include "builtin/spool_io.h"

#define OWN_MARK "user.lulld.spool"

enum { BLOCK_BYTES = 16 * 1024 };

/* What follows a file's last LF. It is empty unless the last line is torn. */
struct tail {
    int fd;
    off_t start, end;
};

static int find_tail(int fd, struct tail *tail)
{
    off_t end = lseek(fd, 0, SEEK_END);
    *tail = (struct tail){.fd = fd, .start = end, .end = end};
    if (end < 0)
        return -errno;

    char block[BLOCK_BYTES];
    /* The last byte is nearly always an LF, so the first read takes only that. */
    for (size_t size = 1; tail->start > 0; size = (size_t)MIN(tail->start, BLOCK_BYTES)) {
        tail->start -= (off_t)size;
        int result = spool_io_read(fd, block, size, tail->start);
        if (result < 0)
            return result;
        const char *newline = memrchr(block, '\n', size);
        if (newline) {
            tail->start += newline - block + 1;
            break;
        }
    }
    return 0;
}

static int end_line(const struct tail *tail)
{
    return tail->start < tail->end ? spool_io_write(tail->fd, "\n", 1) : 0;
}

static int copy_as_line(const struct tail *tail, int to_fd)
{
    char block[BLOCK_BYTES];
    for (off_t at = tail->start; at < tail->end; at += BLOCK_BYTES) {
        size_t size = (size_t)MIN(tail->end - at, BLOCK_BYTES);
        int result = spool_io_read(tail->fd, block, size, at);
        if (result == 0)
            result = spool_io_write(to_fd, block, size);
        if (result < 0)
            return result;
    }
    return spool_io_write(to_fd, "\n", 1);
}

/* The fragment leaves the spool file only once its copy is on disk. */
static int move_tail(const struct tail *tail, const struct tail *torn, const char *torn_path)
{
    int result = end_line(torn); /* A crash during an earlier copy can have torn this file too. */
    if (result == 0)
        result = copy_as_line(tail, torn->fd);
    if (result == 0)
        result = spool_io_sync(torn->fd);
    if (result == 0)
        result = spool_io_sync_directory(torn_path);
    if (result == 0 && ftruncate(tail->fd, tail->start) < 0)
        result = -errno;
    return result;
}

/* A failure takes the copy back, or else every attempt on a full disk would leave a part of one. */
static int move_tail_or_roll_back(lull_service *service, const struct tail *tail, int torn_fd,
                                  const char *torn_path)
{
    /* A rotated file and its replacement have a lock each, but share PATH.torn. */
    if (flock(torn_fd, LOCK_EX | LOCK_NB) < 0)
        return -errno;
    struct tail torn;
    int result = find_tail(torn_fd, &torn);
    if (result < 0)
        return result;

    result = move_tail(tail, &torn, torn_path);
    if (result < 0 && ftruncate(torn_fd, torn.end) < 0)
        lull_log(service, LULL_ERROR, "a partial copy stays in %s: %s", torn_path, strerror(errno));
    return result;
}

static off_t set_tail_aside(lull_service *service, const char *path, const struct tail *tail)
{
    char torn_path[PATH_MAX + sizeof ".torn"];
    snprintf(torn_path, sizeof torn_path, "%s.torn", path);
    int torn_fd = spool_io_open(torn_path);
    if (torn_fd < 0)
        return torn_fd;
    int result = move_tail_or_roll_back(service, tail, torn_fd, torn_path);
    close(torn_fd);
    if (result < 0)
        return result;
    lull_log(service, LULL_WARNING, "moved a torn tail of %jd bytes from %s to %s",
             (intmax_t)(tail->end - tail->start), path, torn_path);
    return tail->start;
}

static off_t keep_tail(lull_service *service, const char *path, const struct tail *tail)
{
    int result = end_line(tail);
    if (result < 0)
        return result;
    lull_log(service, LULL_WARNING,
             "ended a torn last line in %s, and kept it: lulld did not make that file", path);
    return tail->end + 1;
}

void spool_torn_mark_file(int fd)
{
    fsetxattr(fd, OWN_MARK, "1", 1, 0); /* If this fails a torn tail is kept, which is safe. */
}

off_t spool_torn_mend(lull_service *service, const char *path, int fd)
{
    struct tail tail;
    int result = find_tail(fd, &tail);
    if (result < 0)
        return result;
    if (tail.start == tail.end)
        return tail.end;
    bool marked = fgetxattr(fd, OWN_MARK, NULL, 0) >= 0;
    return marked ? set_tail_aside(service, path, &tail) : keep_tail(service, path, &tail);
}
