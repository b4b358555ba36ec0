#include "handover/successor.h"

#include <errno.h>
#include <signal.h>
#include <spawn.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/syscall.h>
#include <sys/wait.h>
#include <unistd.h>

#include "base/clock.h"
#include "base/fd.h"
#include "base/socket.h"
#include "handover/format.h"

enum { WIRE_FD = 3, EXIT_TIMEOUT_MS = 1000 };

static int spawn(pid_t *child, const char *binary, char *const argv[], int wire_fd)
{
    size_t count = 0;
    while (environ[count])
        count++;
    char **environment = calloc(count + 4, sizeof *environment);
    if (!environment)
        return -ENOMEM;
    char fd_entry[64], oldest_entry[64], newest_entry[64];
    snprintf(fd_entry, sizeof fd_entry, SUCCESSOR_FD_VARIABLE "=%d", WIRE_FD);
    snprintf(oldest_entry, sizeof oldest_entry, SUCCESSOR_OLDEST_VARIABLE "=%d", FORMAT_OLDEST);
    snprintf(newest_entry, sizeof newest_entry, SUCCESSOR_NEWEST_VARIABLE "=%d", FORMAT_NEWEST);
    memcpy(environment, environ, count * sizeof *environment);
    environment[count] = fd_entry;
    environment[count + 1] = oldest_entry;
    environment[count + 2] = newest_entry;

    posix_spawn_file_actions_t actions;
    posix_spawn_file_actions_init(&actions);
    int error = posix_spawn_file_actions_adddup2(&actions, wire_fd, WIRE_FD);
    if (!error)
        error = posix_spawn(child, binary, &actions, NULL, argv, environment);
    posix_spawn_file_actions_destroy(&actions);
    free(environment);
    return -error;
}

int successor_start(struct successor *successor, const char *binary, char *const argv[])
{
    int ends[2];
    if (socketpair(AF_UNIX, SOCK_SEQPACKET | SOCK_CLOEXEC, 0, ends) < 0)
        return -errno;
    pid_t child = 0;
    int result = spawn(&child, binary, argv, ends[1]);
    close(ends[1]);
    if (result < 0) {
        close(ends[0]);
        return result;
    }
    *successor = (struct successor){.child = child};
    return ends[0];
}

bool successor_exits_within(pid_t pid, uint64_t timeout_ms, int cancel_fd)
{
    int fd = (int)syscall(SYS_pidfd_open, pid, 0);
    if (fd < 0)
        return errno == ESRCH;
    bool exited = socket_wait(fd, POLLIN, cancel_fd, clock_now_ms() + timeout_ms) == 0;
    fd_close_uninstrumented(fd);
    return exited;
}

static void reap(struct successor *successor)
{
    waitpid(successor->child, &successor->status, 0);
    successor->child = 0;
}

void successor_orphan(struct successor *successor)
{
    if (successor->child != successor->pid &&
        successor_exits_within(successor->child, EXIT_TIMEOUT_MS, -1))
        reap(successor);
}

static void end_process(pid_t pid, uint64_t grace_ms, int cancel_fd)
{
    if (!successor_exits_within(pid, grace_ms, cancel_fd)) {
        kill(pid, SIGKILL);
        successor_exits_within(pid, EXIT_TIMEOUT_MS, -1);
    }
}

void successor_end(struct successor *successor, uint64_t grace_ms, int cancel_fd)
{
    if (successor->pid > 0 && successor->pid != successor->child)
        end_process(successor->pid, grace_ms, cancel_fd);
    if (successor->child > 0) {
        end_process(successor->child, grace_ms, cancel_fd);
        reap(successor);
    }
}
