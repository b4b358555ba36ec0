#include "handover/incoming.h"

#include <errno.h>

#include "handover/import.h"
#include "handover/process_state.h"
#include "handover/service_state.h"
#include "service/earlier.h"

static void receive_lost_lines(struct record record)
{
    log_add_lost_lines(field_get_number(&record, TAG_LOST_LINES, INT64_MAX));
}

static int receive_channels(struct batch *batch, bool may_refuse, struct list *imported)
{
    int result = service_state_get(record_of(&batch->records));
    if (result < 0 && may_refuse)
        return result;
    if (result < 0)
        earlier_add_losses((struct earlier_losses){.failures = 1});
    return import_unpack(batch, may_refuse, imported);
}

int incoming_receive(struct wire *wire, bool may_refuse, struct list *imported,
                     struct buffer *records)
{
    struct batch batch = {0};
    int result = 0, message = wire_receive(wire, 0, &batch);
    if (message == MESSAGE_CHANNELS) {
        result = receive_channels(&batch, may_refuse, imported);
    } else if (message == MESSAGE_COUNTS) {
        result = process_state_get_counts(&batch.records);
    } else if (message == MESSAGE_LOG_LOST) {
        receive_lost_lines(record_of(&batch.records));
    } else if (records) {
        *records = batch.records;
        batch.records = (struct buffer){0};
    }
    batch_discard(&batch);
    return result < 0 ? result : message;
}

bool incoming_may_continue(int result)
{
    if (result < 0 && result != -EPIPE && result != -ETIMEDOUT)
        log_error("channels of the previous process were reset: %s", wire_explain(result));
    return result >= 0 || result == -EBADMSG || result == -ENOTSUP || result == -EMFILE ||
           result == -ENOMEM;
}
