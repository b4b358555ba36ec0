#include "channel/counters.h"

const struct counter_label counter_labels[COUNTERS] = {
    [COUNTER_ACCEPTED] = {"channels_accepted", "Connections accepted."},
    [COUNTER_DENIED] = {"channels_denied", "Connections refused by the allow and deny lists."},
    [COUNTER_CLOSED] = {"channels_closed", "Channels that ended without being cut."},
    [COUNTER_CLOSED_ON_SILENCE] = {"channels_closed_on_silence",
                                   "Channels that a drain closed because they were silent."},
    [COUNTER_CUT] = {"channels_cut", "Channels that lulld reset for lack of time or resources."},
    [COUNTER_BYTES_RECEIVED] = {"bytes_received", "Bytes read from clients."},
    [COUNTER_BYTES_SENT] = {"bytes_sent", "Bytes written to clients."},
    [COUNTER_BYTES_UNSENT] = {"bytes_unsent", "Bytes of output that cut channels did not deliver."},
    [COUNTER_BYTES_REFUSED] = {"bytes_refused", "Bytes from clients that were never handled."},
    [COUNTER_MESSAGES] = {"messages", "Messages given to the handler."},
};

void totals_add(struct totals *totals, const struct counters *counters)
{
    for (int i = 0; i < COUNTERS; i++)
        totals->values[i] += counters->values[i];
}
