#include "builtin/spool_file.h"

#include <errno.h>
#include <poll.h>
#include <stdatomic.h>
#include <string.h>
#include <sys/file.h>
#include <sys/stat.h>
#include <unistd.h>

#include "builtin/spool_io.h"
#include "builtin/spool_lock.h"
#include "builtin/spool_torn.h"

enum {
    LOCK_CHECK_MS = 20, /* A write that waits for the lock looks for a rotation this often. */
    LOCK_WARNING_MS = 1000,
    CUT_CHECK_MS = 100,
    REOPEN_CHECK_MS = 2,
    REOPEN_WAIT_MS = 500,
};

/* A result beside 0 and the errnos: `fd` is now another file, so the write starts again. */
enum { SWITCHED = 1 };

/* ---- Opening ---- */

static int prepare(const char *path, int fd)
{
    struct stat status;
    if (fstat(fd, &status) < 0)
        return -errno;
    if (!S_ISREG(status.st_mode))
        return -EINVAL;
    if (status.st_size > 0)
        return 0;
    spool_torn_mark_file(fd);
    return spool_io_sync_directory(path);
}

/* Returns a descriptor, or a negative errno. */
static int open_path(const char *path)
{
    int fd = spool_io_open(path);
    if (fd < 0)
        return fd;
    int result = prepare(path, fd);
    if (result < 0)
        close(fd);
    return result < 0 ? result : fd;
}

static int log_open_error(const struct spool_file *file, int error)
{
    lull_log(file->service, LULL_ERROR, "cannot open %s: %s", file->path,
             error == -EINVAL ? "it is not a regular file" : strerror(-error));
    return error;
}

/* Every write mends the file first, so neither a lock nor a full disk need hold up the caller. */
static void try_to_mend(const struct spool_file *file)
{
    off_t result = flock(file->fd, LOCK_EX | LOCK_NB) < 0
                       ? -errno
                       : spool_torn_mend(file->service, file->path, file->fd);
    flock(file->fd, LOCK_UN);
    if (result == -EWOULDBLOCK)
        lull_log(file->service, LULL_INFO, "%s is locked; writes will wait until it is free",
                 file->path);
    else if (result < 0)
        lull_log(file->service, LULL_WARNING,
                 "cannot mend a torn last line in %s: %s; the next write will try again",
                 file->path, strerror((int)-result));
}

/* ---- Switching files. The caller holds the mutex. ---- */

static bool is_same_file(int fd, const struct stat *other)
{
    struct stat status;
    return fstat(fd, &status) == 0 && status.st_dev == other->st_dev &&
           status.st_ino == other->st_ino;
}

static bool is_deleted(const struct spool_file *file)
{
    struct stat status;
    return fstat(file->fd, &status) == 0 && status.st_nlink == 0;
}

/* A rename alone does not count: logrotate may be about to create the new file itself. */
static bool is_replaced(const struct spool_file *file)
{
    struct stat named;
    return stat(file->path, &named) == 0 && S_ISREG(named.st_mode) &&
           !is_same_file(file->fd, &named);
}

/* Takes `fd` over. Returns SWITCHED, or 0 if it is the file in use already. */
static int switch_to(struct spool_file *file, int fd)
{
    struct stat status;
    if (fstat(fd, &status) == 0 && is_same_file(file->fd, &status)) {
        close(fd);
        return 0;
    }
    flock(file->fd, LOCK_UN); /* Closing would not release it while a duplicate is open. */
    close(file->fd);
    file->fd = fd;
    return SWITCHED;
}

static int follow_reload(struct spool_file *file)
{
    int fd = atomic_exchange(&file->next_fd, -1);
    return fd < 0 ? 0 : switch_to(file, fd);
}

/* Returns SWITCHED, 0 if the file in use will do, or an errno if it is deleted and has to stay. */
static int follow_rotation(struct spool_file *file)
{
    if (follow_reload(file) == SWITCHED)
        return SWITCHED;
    bool deleted = is_deleted(file);
    if (!deleted && !is_replaced(file))
        return 0;

    int fd = open_path(file->path);
    if (fd < 0)
        return deleted ? log_open_error(file, fd) : 0;
    int result = switch_to(file, fd);
    if (result == SWITCHED)
        lull_log(file->service, deleted ? LULL_WARNING : LULL_INFO, "reopened %s, which was %s",
                 file->path, deleted ? "deleted" : "replaced");
    return result;
}

/* ---- Writing. The caller holds the mutex. ---- */

static void do_nothing(void *unused)
{
    (void)unused;
}

/* Once a drain has timed out the senders are gone, and a write that still waited would be stuck. */
static bool has_been_cut(const struct spool_file *file)
{
    return lull_post(lull_service_loop(file->service, 0), do_nothing, NULL) == -ESHUTDOWN;
}

/* Returns 0 with the lock held, SWITCHED, or an errno. */
static int wait_for_lock(struct spool_file *file)
{
    struct spool_lock_request *request = NULL;
    uint64_t waited_ms = 0;
    bool warned = false;
    int result;
    while ((result = spool_lock_take(&request, file->fd, LOCK_CHECK_MS)) == -EWOULDBLOCK) {
        if (follow_rotation(file) == SWITCHED) {
            spool_lock_abandon(request);
            result = SWITCHED;
            break;
        }
        if (waited_ms % CUT_CHECK_MS == 0 && has_been_cut(file)) {
            spool_lock_abandon(request);
            file->given_up = true;
            return -ECANCELED;
        }
        waited_ms += LOCK_CHECK_MS;
        if (!warned && waited_ms >= LOCK_WARNING_MS) {
            lull_log(file->service, LULL_WARNING,
                     "messages are waiting: another writer holds the lock on %s", file->path);
            warned = true;
        }
    }
    if (warned && result >= 0)
        lull_log(file->service, LULL_INFO, "%s is free again after about %.0f s", file->path,
                 (double)waited_ms / 1000);
    return result;
}

static int write_and_sync(const struct spool_file *file, off_t start, const char *lines,
                          size_t size)
{
    int result = spool_io_write(file->fd, lines, size);
    if (result == 0)
        result = spool_io_sync(file->fd);
    /* The senders will be reset and may send it all again, so none of it may stay. */
    if (result < 0 && ftruncate(file->fd, start) < 0)
        lull_log(file->service, LULL_ERROR, "unacknowledged messages stay in %s: %s", file->path,
                 strerror(errno));
    return result;
}

static int append_locked(struct spool_file *file, const char *lines, size_t size)
{
    off_t start = spool_torn_mend(file->service, file->path, file->fd);
    int result = follow_rotation(file); /* A reload does not wait for a slow repair to end. */
    if (result != 0)
        return result;
    if (start < 0)
        return (int)start;

    result = write_and_sync(file, start, lines, size);
    /* Lines in a file that was deleted meanwhile are not stored, so they are written again. */
    return result == 0 && is_deleted(file) ? follow_rotation(file) : result;
}

static int try_to_append(struct spool_file *file, const char *lines, size_t size)
{
    int result = file->given_up ? -ECANCELED : follow_rotation(file);
    if (result == 0)
        result = wait_for_lock(file);
    if (result != 0)
        return result;
    result = append_locked(file, lines, size);
    flock(file->fd, LOCK_UN);
    return result;
}

/* ---- The interface ---- */

int spool_file_open(struct spool_file *file, lull_service *service, const char *path)
{
    *file =
        (struct spool_file){service, path, PTHREAD_MUTEX_INITIALIZER, open_path(path), -1, false};
    if (file->fd < 0)
        return log_open_error(file, file->fd);
    try_to_mend(file);
    return 0;
}

/* Switches to `next_fd` unless a writer is at work. Returns whether anybody has switched to it. */
static bool try_to_finish_reopen(struct spool_file *file)
{
    if (pthread_mutex_trylock(&file->mutex) == 0) {
        follow_reload(file);
        try_to_mend(file);
        pthread_mutex_unlock(&file->mutex);
    }
    return file->next_fd < 0;
}

int spool_file_reopen(struct spool_file *file)
{
    int fd = open_path(file->path);
    if (fd < 0)
        return log_open_error(file, fd);
    int unused_fd = atomic_exchange(&file->next_fd, fd);
    if (unused_fd >= 0)
        close(unused_fd);

    for (unsigned waited_ms = 0; waited_ms < REOPEN_WAIT_MS; waited_ms += REOPEN_CHECK_MS) {
        if (try_to_finish_reopen(file))
            return 0;
        poll(NULL, 0, REOPEN_CHECK_MS);
    }
    lull_log(file->service, LULL_WARNING,
             "reopened %s while an earlier write still waits for the disk", file->path);
    return 0;
}

int spool_file_append(struct spool_file *file, const char *lines, size_t size)
{
    int result;
    pthread_mutex_lock(&file->mutex);
    do
        result = try_to_append(file, lines, size);
    while (result == SWITCHED);
    pthread_mutex_unlock(&file->mutex);
    if (result < 0)
        lull_log(file->service, LULL_ERROR, "cannot store messages in %s: %s", file->path,
                 result == -ECANCELED ? "it was still locked at the timeout" : strerror(-result));
    return result;
}

void spool_file_close(struct spool_file *file)
{
    follow_reload(file);
    close(file->fd);
}
