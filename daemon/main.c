/* lulld: a TCP server that can be stopped, restarted and upgraded without losing work. */
#include "lifecycle/check.h"
#include "lifecycle/drain.h"
#include "lifecycle/exit_hook.h"
#include "lifecycle/start.h"
#include "process/pid1.h"
#include "process/process.h"

int main(int argc, char **argv)
{
    process_prepare(argv);
    pid1_prepare(argc, argv);
    process_parse_arguments(argc, argv);

    struct receiver receiver;
    receiver_init(&receiver);
    if (process.check_only)
        return check_run(&receiver);

    int status = start_run(&receiver);
    if (status == 0)
        drain_run();
    else
        drain_after_failure(status);
    exit_hook_finish();
}
