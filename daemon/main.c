/* lulld: a TCP server that can be stopped, restarted and upgraded without losing work. */
#include "base/log.h"
#include "config/load.h"
#include "control/commands.h"
#include "lifecycle/check.h"
#include "lifecycle/exit_hook.h"
#include "lifecycle/shutdown.h"
#include "lifecycle/start.h"
#include "module/modules.h"
#include "process/pid1.h"
#include "process/process.h"
#include "process/run_files.h"

static void on_module_stop_request(void)
{
    stop_request("handler");
}

int main(int argc, char **argv)
{
    process_prepare(argv);
    pid1_prepare(argc, argv);
    process_parse_arguments(argc, argv);
    modules_on_stop_request = on_module_stop_request;

    struct receiver receiver;
    receiver_init(&receiver);
    bool answers_a_person = process.check_only && !receiver_has_predecessor(&receiver);
    if (!answers_a_person)
        log_set_format(config_peek_log_format(process.config_path));
    if (process.check_only)
        return check_run(&receiver);

    int status = start_run(&receiver);
    if (status == 0) {
        if (run_files_control_fd() >= 0) /* Last, so that no command overlooks a predecessor. */
            control_start(run_files_control_fd(), commands_run);
        shutdown_run();
    } else {
        shutdown_after_failure(status);
    }
    exit_hook_finish();
}
