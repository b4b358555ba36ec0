/*
 * Makes one call of lulld's to the C library go wrong. A site is a function together with the last
 * few places in lulld that led to it, so that each user of a shared helper is a site of its own.
 *
 *   FAULT_RECORD   a file; without FAULT_SITE, each site that is reached is appended to it
 *   FAULT_SITE     the site that fails, once in all processes; FAULT_RECORD is made when it does
 *   FAULT_SIGNAL   a signal to send to the process at that site, instead of failing
 *
 * Calls made inside libconfig, libuv and getaddrinfo() are left alone: they crash or abort on them.
 * The wrappers get their names from the assembler, so that they need not repeat each prototype.
 */
#include <dlfcn.h>
#include <errno.h>
#include <execinfo.h>
#include <fcntl.h>
#include <link.h>
#include <netdb.h>
#include <signal.h>
#include <stdbool.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/epoll.h>
#include <sys/uio.h>
#include <unistd.h>

enum { FRAMES = 32, CALLERS = 4, SITE_SIZE = 96 };

static const char *record, *chosen, *signal_number;
static __thread bool inside __attribute__((tls_model("initial-exec")));

__attribute__((constructor)) static void read_environment(void)
{
    void *frame;
    backtrace(&frame, 1); /* The first one loads a library. */
    chosen = getenv("FAULT_SITE");
    signal_number = getenv("FAULT_SIGNAL");
    record = getenv("FAULT_RECORD");
}

/* Writes "FUNCTION OFFSET...", with offsets for addr2line. Returns false if it is no site. */
static bool name_site(const char *function, char site[SITE_SIZE])
{
    void *frames[FRAMES];
    int count = backtrace(frames, FRAMES), callers = 0, size = sprintf(site, "%s", function);
    for (int i = 0; i < count && callers < CALLERS; i++) {
        struct dl_find_object found;
        if (_dl_find_object(frames[i], &found) != 0)
            continue;
        const struct link_map *object = found.dlfo_link_map;
        if (!object->l_name[0]) {
            size += sprintf(site + size, " %zx", (size_t)frames[i] - object->l_addr - 1);
            callers++;
        } else if (strstr(object->l_name, "/libconfig") || strstr(object->l_name, "/libuv")) {
            break;
        }
    }
    return callers > 0;
}

/* The record is a link, or is opened anew each time, so that lulld sees no strange descriptor. */
static bool visit(const char *site)
{
    if (!chosen) {
        int fd = open(record, O_WRONLY | O_CREAT | O_APPEND | O_CLOEXEC, 0600);
        /* Not dprintf(), whose buffer an exit() on another thread may flush as well. */
        struct iovec line[] = {{(char *)site, strlen(site)}, {"\n", 1}};
        if (writev(fd, line, 2) < 0)
            perror(record);
        close(fd);
        return false;
    }
    if (strcmp(site, chosen) != 0 || symlink(site, record) < 0)
        return false;
    if (signal_number)
        kill(getpid(), (int)strtol(signal_number, NULL, 10));
    return !signal_number;
}

static bool fails(const char *function)
{
    if (inside || !record || (chosen && strncmp(chosen, function, strlen(function)) != 0))
        return false;
    inside = true;
    int error = errno;
    char site[SITE_SIZE];
    bool failing = name_site(function, site) && visit(site);
    errno = error;
    inside = false;
    return failing;
}

/* Every function below takes at most six integers or pointers, which all travel in registers. */
typedef long function(long, long, long, long, long, long);

#define FAIL_IF(condition, name, target, result, error)                                            \
    function wrapped_##name __asm__(#name);                                                        \
    long wrapped_##name(long a, long b, long c, long d, long e, long f)                            \
    {                                                                                              \
        if (!(condition) || !fails(#name))                                                         \
            return (target)(a, b, c, d, e, f);                                                     \
        errno = error;                                                                             \
        return result;                                                                             \
    }
#define NEXT(name) ((function *)dlsym(RTLD_NEXT, #name))
#define FAIL(name, result, error) FAIL_IF(true, name, NEXT(name), result, error)

/* dlsym() may allocate. */
function __libc_malloc, __libc_calloc, __libc_realloc;
FAIL_IF(true, malloc, __libc_malloc, 0, ENOMEM)
FAIL_IF(true, calloc, __libc_calloc, 0, ENOMEM)
FAIL_IF(true, realloc, __libc_realloc, 0, ENOMEM)

/* glibc 2.36 follows a null pointer if the first look-up of a process finds no memory. */
static long look_up(long a, long b, long c, long d, long e, long f)
{
    inside = true;
    long result = NEXT(getaddrinfo)(a, b, c, d, e, f);
    inside = false;
    return result;
}
FAIL_IF(true, getaddrinfo, look_up, EAI_MEMORY, ENOMEM)

/* Their other uses need nothing that could run out. */
FAIL_IF((int)b == EPOLL_CTL_ADD, epoll_ctl, NEXT(epoll_ctl), -1, ENOSPC)
FAIL_IF((int)b == F_DUPFD_CLOEXEC, fcntl64, NEXT(fcntl64), -1, EMFILE)

FAIL(accept4, -1, ENOBUFS)
FAIL(aligned_alloc, 0, ENOMEM)
FAIL(bind, -1, ENOBUFS)
FAIL(connect, -1, EADDRNOTAVAIL)
FAIL(epoll_create1, -1, ENFILE)
FAIL(eventfd, -1, ENFILE)
FAIL(fchmod, -1, EIO)
FAIL(fdatasync, -1, EIO)
FAIL(fgetxattr, -1, EIO)
FAIL(flock, -1, ENOLCK)
FAIL(fork, -1, EAGAIN)
FAIL(fsetxattr, -1, ENOSPC)
FAIL(fstat64, -1, ENOMEM)
FAIL(fsync, -1, EIO)
FAIL(ftruncate64, -1, EIO)
FAIL(getsockname, -1, ENOBUFS)
FAIL(listen, -1, EADDRINUSE)
FAIL(lstat64, -1, ENOMEM)
FAIL(memfd_create, -1, ENOMEM)
FAIL(mkdir, -1, ENOSPC)
FAIL(open64, -1, ENFILE)
FAIL(pipe2, -1, ENFILE)
FAIL(poll, -1, ENOMEM)
FAIL(posix_spawn, ENOMEM, 0)
FAIL(pread64, -1, EIO)
FAIL(pthread_create, EAGAIN, 0)
FAIL(read, -1, EIO)
FAIL(recv, -1, ENOMEM)
FAIL(recvmsg, -1, ENOMEM)
FAIL(rename, -1, ENOMEM)
FAIL(send, -1, ENOBUFS)
FAIL(sendmsg, -1, ENOBUFS)
FAIL(setsockopt, -1, ENOBUFS)
FAIL(shutdown, -1, ENOBUFS)
FAIL(signalfd, -1, ENFILE)
FAIL(socket, -1, ENFILE)
FAIL(socketpair, -1, ENFILE)
FAIL(splice, -1, ENOMEM)
FAIL(write, -1, ENOSPC)
