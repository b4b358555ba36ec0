/*
 * The file of a unix listener. It is known by its inode, which the socket keeps from being used
 * again, so nothing here touches another file that has taken its path. No locking.
 */
#pragma once

#include <stdbool.h>
#include <sys/types.h>
#include <sys/un.h>

struct socket_file {
    char path[sizeof((struct sockaddr_un){0}.sun_path) + 1]; /* Empty for an abstract socket. */
    dev_t device;
    ino_t inode; /* 0 if the path no longer led to the socket when that was inherited. */
};

/*
 * Binds `fd`, in place of a socket that no process has open. Returns 0; -EADDRINUSE for a live
 * socket; -EEXIST for another kind of file; or another negative errno.
 */
int socket_file_bind(int fd, const struct sockaddr_un *address, mode_t mode,
                     struct socket_file *file);

/* For a socket that is bound already. */
void socket_file_find(int fd, struct socket_file *file);

/* Whether a client that connects to `path` reaches this socket. */
bool socket_file_is_at(const struct socket_file *file, const char *path);

/* These two do nothing if the file has gone. The first returns 0 or a negative errno. */
int socket_file_set_mode(const struct socket_file *file, mode_t mode);
void socket_file_remove(const struct socket_file *file);
