#include "handover/incoming.h"

#include <errno.h>

#include "handover/import.h"
#include "handover/process_state.h"

static void hear_lost_lines(struct record record)
{
    log_add_lost_lines(record_get_number(&record, INT64_MAX));
}

int inbox_receive(const struct wire *wire, struct list *adoptees, struct buffer *records)
{
    struct parcel parcel = {0};
    int result = 0, message = wire_receive(wire, 0, &parcel);
    if (message == MESSAGE_CHANNELS) {
        result = intake_unpack(&parcel, adoptees);
    } else if (message == MESSAGE_COUNTS) {
        result = estate_get_counts(&parcel.records);
    } else if (message == MESSAGE_LOG_LOST) {
        hear_lost_lines(record_of(&parcel.records));
    } else if (records) {
        *records = parcel.records;
        parcel.records = (struct buffer){0};
    }
    parcel_discard(&parcel);
    return result < 0 ? result : message;
}

bool inbox_goes_on(int result)
{
    if (result < 0 && result != -EPIPE && result != -ETIMEDOUT)
        log_error("channels of the previous process were reset: %s", wire_explain(result));
    return result >= 0 || result == -EBADMSG || result == -EMFILE || result == -ENOMEM;
}
