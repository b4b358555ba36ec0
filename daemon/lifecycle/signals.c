#include "lifecycle/signals.h"

#include <errno.h>
#include <string.h>
#include <sys/signalfd.h>
#include <unistd.h>

#include "base/log.h"
#include "base/thread.h"
#include "lifecycle/stop.h"
#include "process/pid1.h"
#include "process/process.h"
#include "process/systemd.h"

static pthread_mutex_t lock = PTHREAD_MUTEX_INITIALIZER;
static int signal_fd = -1;
static bool interrupted;

/* Signals that come while their admin op runs count as one, and make it run once more. */
struct signal_admin_op {
    const char *name;
    void (*run)(void);
    _Atomic unsigned signals;
};

static void *run_admin_op(void *arg)
{
    struct signal_admin_op *admin_op = arg;
    unsigned seen = admin_op->signals;
    do {
        admin_op->run();
    } while (!atomic_compare_exchange_strong(&admin_op->signals, &seen, 0));
    return NULL;
}

static int start_admin_op(struct signal_admin_op *admin_op)
{
    int result =
        admin_op->signals++ == 0 ? thread_start(admin_op->name, run_admin_op, admin_op) : 0;
    if (result < 0) {
        admin_op->signals = 0;
        log_error("%s failed: %s", admin_op->name, strerror(-result));
    }
    return result;
}

static struct signal_admin_op reloading = {.name = "reload"}, upgrading = {.name = "upgrade"},
                              restarting = {.name = "restart"};

static void handle(int number)
{
    if (number == SIGTERM) {
        stop_request("SIGTERM");
    } else if (number == SIGINT && !interrupted) {
        interrupted = true;
        stop_request("SIGINT");
    } else if (number == SIGINT || number == SIGQUIT) {
        stop_force("SIGQUIT");
    } else if (number == SIGHUP) {
        start_admin_op(&reloading);
    } else if (number == SIGUSR2) {
        start_admin_op(&upgrading);
    } else if (number == SIGNAL_RESTART) {
        if (!systemd_is_present() || start_admin_op(&restarting) < 0)
            stop_request("restart");
        stop_expect_restart();
    }
}

int signals_open(const struct signal_actions *actions)
{
    reloading.run = actions->reload;
    upgrading.run = actions->upgrade;
    restarting.run = actions->restart;
    signal_fd = signalfd(-1, &process.signals, SFD_NONBLOCK | SFD_CLOEXEC);
    return signal_fd < 0 ? -errno : signal_fd;
}

void signals_handle_pending(void)
{
    pthread_mutex_lock(&lock);
    for (struct signalfd_siginfo info; read(signal_fd, &info, sizeof info) > 0;) {
        int number = (int)info.ssi_signo;
        if (number == SIGNAL_SUCCESSOR && pid1_daemon())
            pid1_promote(info.ssi_int);
        else if (pid1_daemon())
            pid1_forward(number, info.ssi_code);
        if (!pid1_daemon() || number == SIGQUIT)
            handle(number);
    }
    pthread_mutex_unlock(&lock);
}

bool signals_ask_to_end(void)
{
    signals_handle_pending();
    return restarting.signals > 0 || stop_get().cause;
}

void signals_pass_on(pid_t successor)
{
    signals_handle_pending();
    if (reloading.signals > 0)
        kill(successor, SIGHUP);
    if (restarting.signals > 0)
        kill(successor, SIGNAL_RESTART);
}

void signals_close(void)
{
    pthread_mutex_lock(&lock);
    signal_fd = -1;
    pthread_mutex_unlock(&lock);
}
