#include "lifecycle/exit_hook.h"

#include <stdlib.h>
#include <unistd.h>

#include "base/thread.h"
#include "lifecycle/admin_op.h"
#include "lifecycle/shutdown.h"
#include "loop/group.h"
#include "loop/offload.h"
#include "module/input.h"
#include "module/tasks.h"
#include "process/pid1.h"

/* exit() uses up one registration of the hook, and the hook adds it back. These are the spares. */
enum { COPIES = 64, COPIES_IN_FRONT = 4 };

static pid_t daemon_pid;
static atomic_bool owned;
static _Thread_local bool is_main_thread, is_owner, is_finishing;

static void on_exit_called(int status, void *unused);

static void add_copies(int count)
{
    while (count-- > 0)
        on_exit(on_exit_called, NULL);
}

static void try_to_own(void)
{
    if (!atomic_exchange(&owned, true))
        is_owner = true;
}

/* Only the first thread to call exit() completes it. The others sleep. */
static _Noreturn void finish(void)
{
    const struct report *report = shutdown_await_end();
    if (report->stuck || pid1_daemon()) /* Destructors could free what a stuck thread uses. */
        shutdown_exit(report);
    if (!is_owner)
        thread_park();
    is_finishing = true;
    exit(report->status);
}

static void on_exit_called(int status, void *unused)
{
    (void)unused;
    if (is_finishing || getpid() != daemon_pid)
        return;
    add_copies(1);
    try_to_own();
    report_give_status(status);
    stop_request("exit");

    /* The callback that called exit() never returns. End it, and resume its thread's work. */
    input_abandon_current();
    tasks_end_current();
    hooks_end_current();
    offload_abandon_current();
    admin_op_abandon_current();
    if (loop_current())
        group_reenter(loop_current());
    else if (is_main_thread)
        shutdown_run();
    finish();
}

void exit_hook_install(void)
{
    daemon_pid = getpid();
    is_main_thread = true;
    add_copies(COPIES);
}

void exit_hook_move_to_front(void)
{
    add_copies(COPIES_IN_FRONT);
}

void exit_hook_finish(void)
{
    try_to_own();
    finish();
}
