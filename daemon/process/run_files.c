#include "process/run_files.h"

#include <errno.h>
#include <fcntl.h>
#include <libgen.h>
#include <limits.h>
#include <stdatomic.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/file.h>
#include <sys/stat.h>
#include <unistd.h>

#include "base/list.h"
#include "base/log.h"
#include "base/shortage.h"
#include "base/socket.h"

enum { LOCK_TIMEOUT_MS = 1000, LOCK_RETRY_MS = 10 };

struct run_file {
    const char *what;
    mode_t type;
    pid_t (*find_holder)(const char *path); /* Its pid, 0 if it is stale, or a negative errno. */
    int (*make)(const char *path);          /* A descriptor, or a negative errno. */

    char path[PATH_MAX], draft[PATH_MAX + 1];
    struct stat identity;
    int fd;
    bool is_draft;
    atomic_bool made;
};

static int close_and_return(int fd, int result)
{
    if (fd >= 0)
        close(fd);
    return result;
}

/* ---- The pid file is locked for as long as its process lives ---- */

static pid_t find_pid_file_holder(const char *path)
{
    int fd = open(path, O_RDONLY | O_CLOEXEC);
    if (fd < 0)
        return -errno;
    if (flock(fd, LOCK_SH | LOCK_NB) == 0)
        return close_and_return(fd, 0);
    char text[16] = "";
    long pid = read(fd, text, sizeof text - 1) > 0 ? strtol(text, NULL, 10) : 0;
    return close_and_return(fd, pid > 0 && pid <= INT_MAX ? (pid_t)pid : -EBUSY);
}

static int make_pid_file(const char *path)
{
    int fd = open(path, O_WRONLY | O_CREAT | O_EXCL | O_CLOEXEC, 0644);
    if (fd < 0 || flock(fd, LOCK_EX | LOCK_NB) < 0 || dprintf(fd, "%d\n", getpid()) < 0)
        return close_and_return(fd, -errno);
    return fd;
}

/* ---- The control socket answers for as long as its process lives ---- */

static int open_socket(const char *path, struct sockaddr_un *address)
{
    if (unix_address_make(path, address) < 0)
        return -ENAMETOOLONG;
    int fd = socket(AF_UNIX, SOCK_STREAM | SOCK_NONBLOCK | SOCK_CLOEXEC, 0);
    return fd < 0 ? -errno : fd;
}

static pid_t find_socket_holder(const char *path)
{
    struct sockaddr_un address;
    int fd = open_socket(path, &address);
    if (fd < 0)
        return fd;
    if (connect(fd, (struct sockaddr *)&address, sizeof address) < 0)
        return close_and_return(fd, errno == ECONNREFUSED ? 0 : -errno);
    pid_t pid = socket_peer_credentials(fd).pid;
    return close_and_return(fd, pid > 0 ? pid : -EBUSY);
}

static int make_socket(const char *path)
{
    struct sockaddr_un address;
    int fd = open_socket(path, &address);
    if (fd >= 0 &&
        (fchmod(fd, 0600) < 0 || /* The file is born with the socket's mode. */
         bind(fd, (struct sockaddr *)&address, sizeof address) < 0 || listen(fd, SOMAXCONN) < 0))
        return close_and_return(fd, -errno);
    return fd;
}

static struct run_file pid_file = {.what = "pid_file",
                                   .type = S_IFREG,
                                   .find_holder = find_pid_file_holder,
                                   .make = make_pid_file};
static struct run_file control_socket = {.what = "control_socket",
                                         .type = S_IFSOCK,
                                         .find_holder = find_socket_holder,
                                         .make = make_socket};

/* ---- Both ---- */

static int publish(struct run_file *file)
{
    if (file->is_draft && rename(file->draft, file->path) < 0)
        return -errno;
    file->is_draft = false;
    return 0;
}

static int make_draft(struct run_file *file)
{
    unlink(file->draft);
    if ((file->fd = file->make(file->draft)) < 0 || lstat(file->draft, &file->identity) < 0) {
        int result = file->fd < 0 ? file->fd : -errno;
        unlink(file->draft);
        return result;
    }
    file->is_draft = true;
    file->made = true;
    return 0;
}

/* Returns 0, a negative errno, or the pid of another process that holds the file. */
static int claim_under_lock(struct run_file *file, pid_t predecessor)
{
    struct stat found;
    pid_t holder = 0;
    if (lstat(file->path, &found) == 0)
        holder = (found.st_mode & S_IFMT) == file->type ? file->find_holder(file->path) : -EEXIST;
    if (holder < 0 || (holder > 0 && holder != predecessor))
        return holder;
    int result = make_draft(file);
    return result < 0 || holder > 0 ? result : publish(file);
}

/* The lock only orders daemons that start together, so another program's is not worth a hang. */
static int lock_directory(int fd, const char *directory)
{
    for (int tries = LOCK_TIMEOUT_MS / LOCK_RETRY_MS; flock(fd, LOCK_EX | LOCK_NB) < 0; tries--) {
        if (errno != EWOULDBLOCK)
            return -errno;
        if (tries == 0) {
            log_warning("another program keeps %s locked; going on without the lock", directory);
            break;
        }
        poll(NULL, 0, LOCK_RETRY_MS);
    }
    return 0;
}

static int claim(struct run_file *file, const char *path, pid_t predecessor)
{
    char copy[PATH_MAX];
    snprintf(file->path, sizeof file->path, "%s", path);
    snprintf(file->draft, sizeof file->draft, "%s~", file->path);
    const char *directory = dirname(strcpy(copy, file->path)); /* NOLINT(*strcpy): same size. */
    if (mkdir(directory, 0755) < 0 && errno != EEXIST)
        return -errno;

    /* Of daemons that start together, each sees what the one before it made. */
    int fd = open(directory, O_RDONLY | O_DIRECTORY | O_CLOEXEC);
    int result = fd < 0 ? -errno : lock_directory(fd, directory);
    return close_and_return(fd, result < 0 ? result : claim_under_lock(file, predecessor));
}

static int explain(const struct run_file *file, int result, struct buffer *problems)
{
    if (result > 0)
        buffer_printf(problems, "%s %s: process %d is using it\n", file->what, file->path, result);
    else if (result < 0)
        buffer_printf(problems, "%s %s: %s\n", file->what, file->path,
                      result == -EEXIST ? "another kind of file is in its place"
                                        : strerror(-result));
    return result > 0 ? -EBUSY : result;
}

int run_files_claim(const struct config *config, pid_t predecessor, struct buffer *problems)
{
    int result = config->pid_file ? claim(&pid_file, config->pid_file, predecessor) : 0;
    if (result != 0 || !config->control_socket)
        return explain(&pid_file, result, problems);

    /* The shipped config names /run/lulld, and must work for a user who cannot write there. */
    result = claim(&control_socket, config->control_socket, predecessor);
    if (result != -EACCES && result != -EROFS && result != -ENOENT)
        return explain(&control_socket, result, problems);
    log_warning("control_socket %s: %s; lullctl will not work", control_socket.path,
                strerror(-result));
    return 0;
}

void run_files_publish(void)
{
    struct run_file *files[] = {&control_socket, &pid_file};
    uint64_t deadline_ms = shortage_deadline_ms();
    for (size_t i = 0; i < COUNT_OF(files); i++) {
        int result;
        while (shortage_wait(result = publish(files[i]), deadline_ms))
            continue;
        if (result < 0)
            log_error("%s %s: %s", files[i]->what, files[i]->path, strerror(-result));
    }
}

int run_files_control_fd(void)
{
    return control_socket.made ? control_socket.fd : -1;
}

static atomic_bool left_behind;

void run_files_leave_behind(void)
{
    left_behind = true;
}

static void remove_if_ours(const struct run_file *file, const char *path)
{
    struct stat found;
    if (lstat(path, &found) == 0 && found.st_dev == file->identity.st_dev &&
        found.st_ino == file->identity.st_ino)
        unlink(path);
}

void run_files_remove(void)
{
    const struct run_file *files[] = {&control_socket, &pid_file};
    for (size_t i = 0; i < COUNT_OF(files); i++) {
        if (files[i]->made && !left_behind) {
            remove_if_ours(files[i], files[i]->path);
            remove_if_ours(files[i], files[i]->draft);
        }
    }
}
