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

static _Atomic pid_t ward;
static bool is_minder, minded_by_pid_1;
static int minder_fd = -1;

static void reap_children(void)
{
    sigset_t promotion;
    sigemptyset(&promotion);
    sigaddset(&promotion, SIGNAL_SUCCESSOR);
    int status;
    for (pid_t child; (child = waitpid(-1, &status, WNOHANG)) > 0;) {
        /* A process names its successor before it exits, but SIGCHLD overtakes that signal. */
        for (siginfo_t info; sigtimedwait(&promotion, &info, &(struct timespec){0}) > 0;)
            minder_promote(info.si_int);
        if (child == ward)
            _exit(WIFEXITED(status) ? WEXITSTATUS(status) : 128 + WTERMSIG(status));
    }
}

static _Noreturn void mind(void)
{
    sigset_t signals = process.signals;
    sigaddset(&signals, SIGCHLD);
    pthread_sigmask(SIG_BLOCK, &signals, NULL);
    for (;;) {
        reap_children();
        siginfo_t info;
        int number = sigwaitinfo(&signals, &info);
        if (number == SIGNAL_SUCCESSOR)
            minder_promote(info.si_int);
        else if (number > 0 && number != SIGCHLD)
            minder_forward(number, info.si_code);
    }
}

void minder_prepare(int argc, char **argv)
{
    if (argc == 2 && strcmp(argv[0], MINDER_NAME) == 0) {
        is_minder = true;
        minder_promote((pid_t)strtol(argv[1], NULL, 10));
        mind();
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
    is_minder =
        fd >= 0 && prctl(PR_SET_CHILD_SUBREAPER, 1) == 0 && setenv(PIDFD_VARIABLE, text, true) == 0;
    if (!is_minder)
        log_warning("this process cannot stay after an upgrade: %m");
    if (own >= 0)
        close(own);
}

void minder_start(bool is_successor, bool has_notify_socket)
{
    if (is_successor) {
        const char *fd = getenv(PIDFD_VARIABLE);
        minder_fd = fd ? (int)strtol(fd, NULL, 10) : -1;
        minded_by_pid_1 = getenv(PID_1_VARIABLE) != NULL;
        return;
    }
    unsetenv(PID_1_VARIABLE);
    unsetenv(PIDFD_VARIABLE);
    if (getpid() == 1) {
        is_minder = true;
        setenv(PID_1_VARIABLE, "1", true);
    } else if ((process.keeps_pid && !has_notify_socket) ||
               (getppid() == 1 && !is_pid_1_systemd())) {
        stay_as_parent();
    }
}

void minder_promote(pid_t successor)
{
    siginfo_t info = {.si_signo = SIGNAL_SUCCESSOR, .si_code = SI_QUEUE};
    info.si_int = successor;
    if (is_minder && successor > 1)
        ward = successor;
    else if (minder_fd >= 0)
        syscall(SYS_pidfd_send_signal, minder_fd, SIGNAL_SUCCESSOR, &info, 0);
    else if (minded_by_pid_1)
        sigqueue(1, SIGNAL_SUCCESSOR, info.si_value);
}

/* A terminal signals the whole process group, and a second Ctrl-C would cut. */
void minder_forward(int number, int code)
{
    if (ward && code != SI_KERNEL)
        kill(ward, number);
}

pid_t minder_ward(void)
{
    return ward;
}

void minder_take_over(void)
{
    /* A fresh image has no threads, no sockets and little memory. */
    char pid[16];
    snprintf(pid, sizeof pid, "%d", ward);
    execl("/proc/self/exe", MINDER_NAME, pid, NULL);
    execl(process.binary, MINDER_NAME, pid, NULL);
    _exit(EXIT_FAILURE);
}
