#include "control/views.h"

void view_earlier_processes(struct buffer *out, bool json, const struct snapshot *snapshot)
{
    buffer_printf(out, "%s", json ? "\"earlier_processes\":[" : "");
    for (size_t i = 0; i < snapshot->process_count; i++) {
        const struct process_row *row = &snapshot->processes[i];
        if (json)
            buffer_printf(out, "%s{\"pid\":%d,\"channels\":%zu,\"complete\":%s}", i > 0 ? "," : "",
                          row->pid, row->channels, row->complete ? "true" : "false");
        else if (row->complete && row->channels == 0)
            buffer_printf(out, "an earlier process, %d, has no channels, and waits for %s\n",
                          row->pid, i > 0 ? "the one before it" : "its tasks");
        else if (row->complete)
            buffer_printf(out, "an earlier process, %d, still drains %zu channel%s\n", row->pid,
                          row->channels, row->channels == 1 ? "" : "s");
        else
            buffer_printf(out, "an earlier process, %d, still drains, and does not say what\n",
                          row->pid);
    }
    buffer_printf(out, "%s", json ? "]" : "");
}
