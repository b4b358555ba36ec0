#include "process/process.h"

#include <err.h>
#include <errno.h>
#include <fcntl.h>
#include <getopt.h>
#include <sched.h>
#include <stdio.h>
#include <stdlib.h>
#include <sys/auxv.h>
#include <sys/resource.h>
#include <sysexits.h>
#include <unistd.h>

#include "base/clock.h"
#include "base/list.h"
#include "base/log.h"
#include "process/cgroup.h"

enum { DESCRIPTORS_READY = 65536 };

struct process process;

static const char usage[] =
    "Usage: lulld [-c|--config FILE] [-t|--check] [--keep-pid] [--version] [--help]\n"
    "\n"
    "  -c, --config FILE  the config (without one: echo on 127.0.0.1:7007)\n"
    "  -t, --check        report every error in the config, and exit\n"
    "      --keep-pid     after an upgrade, stay as the new process's parent\n"
    "\n"
    "SIGTERM drains, SIGQUIT cuts, SIGHUP reloads and SIGUSR2 upgrades. See lulld(8).\n";

void process_prepare(char **argv)
{
    const int handled[] = {SIGTERM, SIGINT,         SIGQUIT,         SIGHUP,
                           SIGUSR2, SIGNAL_RESTART, SIGNAL_SUCCESSOR};
    sigemptyset(&process.signals);
    for (size_t i = 0; i < COUNT_OF(handled); i++)
        sigaddset(&process.signals, handled[i]);
    sigprocmask(SIG_BLOCK, &process.signals, NULL);
    for (size_t i = 0; i < COUNT_OF(handled); i++)
        signal(handled[i], SIG_DFL);
    signal(SIGCHLD, SIG_DFL); /* Ignoring it would lose a successor's exit status. */
    signal(SIGPIPE, SIG_IGN);
    signal(SIGXFSZ, SIG_IGN);
    signal(SIGUSR1, SIG_IGN);
    /* Only now may the rest be unblocked: one of those just ignored could have been pending. */
    sigprocmask(SIG_SETMASK, &process.signals, NULL);

    /* Otherwise a client's socket could become the log. */
    for (int fd = 0; fd <= STDERR_FILENO; fd++)
        if (fcntl(fd, F_GETFD) < 0 && open("/dev/null", O_RDWR) != fd)
            _exit(EXIT_FAILURE);

    process.argv = argv;
    /* NOLINTNEXTLINE(performance-no-int-to-ptr): getauxval() returns pointers as numbers. */
    process.binary = (const char *)getauxval(AT_EXECFN);
    process.started_ms = clock_now_ms();
}

void process_parse_arguments(int argc, char **argv)
{
    static const struct option options[] = {
        {"config", required_argument, NULL, 'c'}, {"check", no_argument, NULL, 't'},
        {"keep-pid", no_argument, NULL, 'k'},     {"help", no_argument, NULL, 'h'},
        {"version", no_argument, NULL, 'v'},      {0}};
    for (int option; (option = getopt_long(argc, argv, "c:th", options, NULL)) != -1;) {
        switch (option) {
        case 'c':
            process.config_path = optarg;
            break;
        case 't':
            process.check_only = true;
            break;
        case 'k':
            process.keeps_pid = true;
            break;
        case 'h':
            exit(fputs(usage, stdout) < 0);
        case 'v':
            exit(puts("lulld " LULLD_VERSION) < 0);
        default:
            errx(EX_USAGE, "see lulld --help");
        }
    }
    if (optind < argc)
        errx(EX_USAGE, "unexpected argument '%s'; a config file follows --config", argv[optind]);
}

void process_make_room_for_descriptors(void)
{
    struct rlimit limit;
    if (getrlimit(RLIMIT_NOFILE, &limit) < 0)
        return;
    limit.rlim_cur = limit.rlim_max;
    setrlimit(RLIMIT_NOFILE, &limit);

    /* Once there are threads, each doubling of the kernel's table stalls for some milliseconds. */
    int fd = fcntl(STDIN_FILENO, F_DUPFD, (int)MIN(limit.rlim_cur, DESCRIPTORS_READY) - 1);
    if (fd >= 0)
        close(fd);
}

void process_leave_parent(void)
{
    pid_t child = fork();
    if (child < 0) {
        log_error("cannot fork: %m");
        exit(EXIT_FAILURE);
    }
    if (child > 0)
        _exit(EXIT_SUCCESS);
}

unsigned process_count_cpus(void)
{
    cpu_set_t cpus;
    long count = sched_getaffinity(0, sizeof cpus, &cpus) == 0 ? CPU_COUNT(&cpus)
                                                               : sysconf(_SC_NPROCESSORS_ONLN);
    unsigned limit = cgroup_cpu_limit("/proc/self/cgroup", "/sys/fs/cgroup");
    return MIN((unsigned)count, limit);
}
