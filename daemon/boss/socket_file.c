#include "boss/socket_file.h"

#include <errno.h>
#include <fcntl.h>
#include <libgen.h>
#include <poll.h>
#include <string.h>
#include <sys/file.h>
#include <sys/socket.h>
#include <sys/stat.h>
#include <unistd.h>

#include "base/unix_diag.h"

enum { LOCK_TIMEOUT_MS = 1000, LOCK_RETRY_MS = 10 };

static bool is_same(const struct socket_file *file, const struct stat *found)
{
    return S_ISSOCK(found->st_mode) && found->st_dev == file->device &&
           found->st_ino == file->inode;
}

bool socket_file_is_at(const struct socket_file *file, const char *path)
{
    struct stat found;
    return lstat(path, &found) == 0 && is_same(file, &found);
}

int socket_file_set_mode(const struct socket_file *file, mode_t mode)
{
    struct stat found;
    if (lstat(file->path, &found) < 0 || !is_same(file, &found) ||
        (found.st_mode & ALLPERMS) == mode)
        return 0;
    return fchmodat(AT_FDCWD, file->path, mode, AT_SYMLINK_NOFOLLOW) < 0 ? -errno : 0;
}

void socket_file_remove(const struct socket_file *file)
{
    if (socket_file_is_at(file, file->path))
        unlink(file->path);
}

/*
 * Returns 0 if no process has that socket open. It asks with a datagram socket, which a listener
 * refuses for its type, so that a live server sees no client and a full queue makes no difference.
 */
static int check_is_stale(const struct sockaddr_un *address)
{
    struct stat found;
    if (lstat(address->sun_path, &found) < 0)
        return errno == ENOENT ? 0 : -errno;
    if (!S_ISSOCK(found.st_mode))
        return -EEXIST;
    int fd = socket(AF_UNIX, SOCK_DGRAM | SOCK_CLOEXEC, 0);
    if (fd < 0)
        return -errno;
    int error = connect(fd, (const struct sockaddr *)address, sizeof *address) < 0 ? errno : 0;
    close(fd);
    if (error == ECONNREFUSED)
        return 0;
    return error == 0 || error == EPROTOTYPE ? -EADDRINUSE : -error;
}

static void describe(const struct sockaddr_un *address, struct socket_file *file)
{
    struct stat found;
    *file = (struct socket_file){0};
    memcpy(file->path, address->sun_path, sizeof address->sun_path);
    if (lstat(file->path, &found) == 0 && S_ISSOCK(found.st_mode)) {
        file->device = found.st_dev;
        file->inode = found.st_ino;
    }
}

void socket_file_find(int fd, struct socket_file *file)
{
    struct sockaddr_un address = {0};
    struct unix_diag diag = {0};
    getsockname(fd, (struct sockaddr *)&address, &(socklen_t){sizeof address});
    describe(&address, file);
    /* If the kernel does not say, a live socket at its path is taken to be this one. */
    if (unix_diag_ask(fd, &diag) == 0 ? diag.file_inode != (uint32_t)file->inode
                                      : check_is_stale(&address) == 0)
        file->inode = 0;
}

/*
 * Of daemons that start together, only the first may find the file stale. Another program's lock is
 * not worth a hang, so this may return without it. Returns a descriptor to close, or -1.
 */
static int lock_folder(const char *folder)
{
    int fd = open(folder, O_RDONLY | O_DIRECTORY | O_CLOEXEC);
    for (int tries = LOCK_TIMEOUT_MS / LOCK_RETRY_MS;
         fd >= 0 && tries > 0 && flock(fd, LOCK_EX | LOCK_NB) < 0 && errno == EWOULDBLOCK; tries--)
        poll(NULL, 0, LOCK_RETRY_MS);
    return fd;
}

/*
 * The umask must not keep out those whom the socket's mode lets in. A set-group-ID folder is left
 * as it is, since chmod() by someone outside the group would clear that bit.
 */
static bool make_folder(const char *folder)
{
    struct stat made;
    if (mkdir(folder, 0755) < 0)
        return false;
    if (lstat(folder, &made) == 0 && S_ISDIR(made.st_mode) && !(made.st_mode & S_ISGID))
        fchmodat(AT_FDCWD, folder, (made.st_mode & ALLPERMS) | 0111, AT_SYMLINK_NOFOLLOW);
    return true;
}

static int try_to_bind(int fd, const struct sockaddr_un *address)
{
    return bind(fd, (const struct sockaddr *)address, sizeof *address) < 0 ? -errno : 0;
}

static int bind_over_stale(int fd, const struct sockaddr_un *address, const char *folder)
{
    int lock_fd = lock_folder(folder);
    int result = check_is_stale(address);
    if (result == 0 && unlink(address->sun_path) < 0 && errno != ENOENT)
        result = -errno;
    if (result == 0)
        result = try_to_bind(fd, address);
    if (lock_fd >= 0)
        close(lock_fd);
    return result;
}

int socket_file_bind(int fd, const struct sockaddr_un *address, mode_t mode,
                     struct socket_file *file)
{
    struct sockaddr_un copy = *address;
    const char *folder = dirname(copy.sun_path);
    /* The file is born with this mode less the umask, so it is never more open than `mode`. */
    int result = fchmod(fd, mode) < 0 ? -errno : try_to_bind(fd, address);
    if (result == -ENOENT && make_folder(folder)) /* As for the control socket. */
        result = try_to_bind(fd, address);
    if (result == -EADDRINUSE)
        result = bind_over_stale(fd, address, folder);
    if (result < 0)
        return result;

    describe(address, file);
    if ((result = socket_file_set_mode(file, mode)) < 0)
        socket_file_remove(file);
    return result;
}
