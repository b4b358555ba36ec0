#include "lifecycle/minder.h"

#include <stdatomic.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/wait.h>
#include <unistd.h>

#include "lifecycle/process.h"

static const char minder_name[] = "lulld-minder", minded_variable[] = "LULLD_MINDED";

static _Atomic pid_t ward;
static bool minded;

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
            kill(ward, number);
    }
}

void minder_prepare(int argc, char **argv)
{
    if (getpid() == 1 && argc == 2 && strcmp(argv[0], minder_name) == 0) {
        minder_promote((pid_t)strtol(argv[1], NULL, 10));
        mind();
    }
    if (getpid() == 1)
        setenv(minded_variable, "1", true);
    minded = getenv(minded_variable) != NULL;
}

void minder_promote(pid_t successor)
{
    if (getpid() == 1 && successor > 1)
        ward = successor;
    else if (getpid() != 1 && minded)
        sigqueue(1, SIGNAL_SUCCESSOR, (union sigval){.sival_int = successor});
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
    execl("/proc/self/exe", minder_name, pid, NULL);
    execl(process.binary, minder_name, pid, NULL);
    _exit(EXIT_FAILURE);
}
