#include "process/pid1.h"

#include <fcntl.h>
#include <stdatomic.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/prctl.h>
#include <sys/syscall.h>
#include <sys/wait.h>
#include <systemd/sd-daemon.h>
#include <unistd.h>

#include "base/log.h"
#include "handover/predecessor.h"
#include "process/process.h"

/* Successors inherit one of these. The second names a pidfd, since a pid could be used again. */
#define PID_1_VARIABLE "LULLD_MINDED"
#define PIDFD_VARIABLE "LULLD_MINDER_FD"

enum { PIDFD_LOWEST = 10 }; /* Clear of the hand-over's wire. */

static _Atomic pid_t daemon_pid;
static bool stays_as_parent, has_pid_1;
static int parent_fd = -1;

static void reap_children(void)
{
    sigset_t promotion;
    sigemptyset(&promotion);
    sigaddset(&promotion, SIGNAL_SUCCESSOR);
    int status;
    for (pid_t child; (child = waitpid(-1, &status, WNOHANG)) > 0;) {
        /* A process names its successor before it exits, but SIGCHLD overtakes that signal. */
        for (siginfo_t info; sigtimedwait(&promotion, &info, &(struct timespec){0}) > 0;)
            pid1_promote(info.si_int);
        if (child == daemon_pid)
            _exit(WIFEXITED(status) ? WEXITSTATUS(status) : 128 + WTERMSIG(status));
    }
}

static _Noreturn void forward_signals(void)
{
    sigset_t signals = process.signals;
    sigaddset(&signals, SIGCHLD);
    pthread_sigmask(SIG_BLOCK, &signals, NULL);
    for (;;) {
        reap_children();
        siginfo_t info;
        int number = sigwaitinfo(&signals, &info);
        if (number == SIGNAL_SUCCESSOR)
            pid1_promote(info.si_int);
        else if (number > 0 && number != SIGCHLD)
            pid1_forward(number, info.si_code);
    }
}

void pid1_prepare(int argc, char **argv)
{
    if (argc == 2 && strcmp(argv[0], PID1_NAME) == 0) {
        stays_as_parent = true;
        pid1_promote((pid_t)strtol(argv[1], NULL, 10));
        forward_signals();
    }
}

/* In a container on a systemd host sd_booted() may be true, so PID 1's name counts for more. */
static bool is_pid_1_systemd(void)
{
    char name[16] = "";
    FILE *file = fopen("/proc/1/comm", "re");
    if (!file)
        return sd_booted() > 0;
    bool is_systemd = fgets(name, sizeof name, file) && strcmp(name, "systemd\n") == 0;
    fclose(file);
    return is_systemd;
}

/* As a subreaper it becomes the parent of each later daemon, and so learns its exit status. */
static void stay_as_parent(void)
{
    int own = (int)syscall(SYS_pidfd_open, getpid(), 0), fd = fcntl(own, F_DUPFD, PIDFD_LOWEST);
    char text[16];
    snprintf(text, sizeof text, "%d", fd);
    stays_as_parent =
        fd >= 0 && prctl(PR_SET_CHILD_SUBREAPER, 1) == 0 && setenv(PIDFD_VARIABLE, text, true) == 0;
    if (!stays_as_parent)
        log_warning("this process cannot stay after an upgrade: %m");
    if (own >= 0)
        close(own);
}

void pid1_start(bool is_successor, bool has_notify_socket)
{
    if (is_successor) {
        const char *fd = getenv(PIDFD_VARIABLE);
        parent_fd = fd ? (int)strtol(fd, NULL, 10) : -1;
        has_pid_1 = getenv(PID_1_VARIABLE) != NULL;
        return;
    }
    unsetenv(PID_1_VARIABLE);
    unsetenv(PIDFD_VARIABLE);
    if (getpid() == 1) {
        stays_as_parent = true;
        setenv(PID_1_VARIABLE, "1", true);
    } else if ((process.keeps_pid && !has_notify_socket) ||
               (getppid() == 1 && !is_pid_1_systemd())) {
        stay_as_parent();
    }
}

void pid1_promote(pid_t successor)
{
    siginfo_t info = {.si_signo = SIGNAL_SUCCESSOR, .si_code = SI_QUEUE};
    info.si_int = successor;
    if (stays_as_parent && successor > 1)
        daemon_pid = successor;
    else if (parent_fd >= 0)
        syscall(SYS_pidfd_send_signal, parent_fd, SIGNAL_SUCCESSOR, &info, 0);
    else if (has_pid_1)
        sigqueue(1, SIGNAL_SUCCESSOR, info.si_value);
}

/* A terminal signals the whole process group, and a second Ctrl-C would cut. */
void pid1_forward(int number, int code)
{
    if (daemon_pid && code != SI_KERNEL)
        kill(daemon_pid, number);
}

pid_t pid1_daemon(void)
{
    return daemon_pid;
}

void pid1_exec(void)
{
    /* A fresh image has no threads, no sockets and little memory. */
    char pid[16];
    snprintf(pid, sizeof pid, "%d", daemon_pid);
    execl("/proc/self/exe", PID1_NAME, pid, NULL);
    execl(process.binary, PID1_NAME, pid, NULL);
    _exit(EXIT_FAILURE);
}
