#include "handover/receiver.h"

#include <errno.h>
#include <fcntl.h>
#include <stdlib.h>
#include <unistd.h>

#include "base/quantity.h"
#include "base/socket.h"
#include "handover/import.h"
#include "handover/incoming.h"
#include "handover/predecessor.h"
#include "handover/service_state.h"
#include "handover/successor.h"

enum { TIMEOUT_MS = 5000 };

static int64_t take_variable(const char *name)
{
    int64_t number = -1;
    const char *text = getenv(name);
    if (text)
        quantity_parse_number(text, &number);
    unsetenv(name);
    return number;
}

void receiver_init(struct receiver *receiver)
{
    int64_t fd = take_variable(SUCCESSOR_FD_VARIABLE);
    if (fd > INT_MAX || fcntl((int)fd, F_SETFD, FD_CLOEXEC) < 0)
        fd = -1;
    *receiver =
        (struct receiver){.wire = {.fd = (int)fd, .cancel_fd = -1, .deadline_ms = CLOCK_NEVER},
                          .oldest_version = take_variable(SUCCESSOR_OLDEST_VARIABLE),
                          .newest_version = take_variable(SUCCESSOR_NEWEST_VARIABLE),
                          .imported = LIST_INIT(receiver->imported)};
}

/*
 * The first release does not clear SUCCESSOR_NEWEST_VARIABLE, so after a rollback it passes on a
 * version that it does not speak. It also ignores the choice that is made here. So the version in
 * force is the one that the next message has.
 */
int receiver_greet(struct receiver *receiver, struct list *inherited)
{
    struct batch batch = {0};
    record_put_number(&batch.records, (uint64_t)getpid());
    if (receiver->newest_version > 0)
        record_put_number(&batch.records, (uint64_t)MIN(receiver->newest_version, FORMAT_NEWEST));
    int result = wire_send_once(&receiver->wire, MESSAGE_HELLO, &batch);
    if (receiver->oldest_version < FORMAT_OLDEST || receiver->oldest_version > FORMAT_NEWEST)
        return -EPROTONOSUPPORT;

    for (int message = 0; result == 0 && message != MESSAGE_PROCESS_STATE; batch_discard(&batch)) {
        message = wire_receive(&receiver->wire, 0, &batch);
        if (message == MESSAGE_LISTENERS)
            result = process_state_get_listeners(&batch, inherited);
        else if (message == MESSAGE_PROCESS_STATE)
            result = process_state_get(&batch.records, &receiver->predecessor,
                                       &receiver->saved_services);
        else
            result = message < 0 ? message : -EBADMSG;
    }

    return result;
}

int receiver_offer(struct receiver *receiver, struct list *listeners, const struct config *config)
{
    struct batch batch = {0};
    process_state_put_offer(&batch.records, listeners, config);
    return wire_send_once(&receiver->wire, MESSAGE_OFFER, &batch);
}

/* Every channel has been restored by now, so none can act before those that it sends to exist. */
static size_t adopt(struct list *imported)
{
    size_t count = import_adopt(imported);
    service_state_settle(true);
    return count;
}

ssize_t receiver_take(struct receiver *receiver)
{
    int result;
    while ((result = incoming_receive(&receiver->wire, true, &receiver->imported, NULL)) ==
           MESSAGE_CHANNELS)
        continue;
    if (result != MESSAGE_COUNTS)
        return result < 0 ? result : -EBADMSG;

    import_restore(&receiver->imported);
    bool stopping = socket_wait(receiver->wire.cancel_fd, POLLIN, -1, 0) == 0;
    result = stopping ? -ECANCELED : wire_send(&receiver->wire, MESSAGE_TAKEN, NULL);
    return result < 0 ? result : (ssize_t)adopt(&receiver->imported);
}

void receiver_await_promotion(struct receiver *receiver)
{
    receiver->wire = wire_until(&receiver->wire, clock_now_ms() + TIMEOUT_MS);
    wire_send(&receiver->wire, MESSAGE_SERVING, NULL);
    struct buffer records = {0};
    /* This process serves already, so it carries on even if PROMOTED never comes. */
    if (incoming_receive(&receiver->wire, false, &receiver->imported, &records) ==
        MESSAGE_PROMOTED) {
        struct record fields = record_of(&records);
        receiver->predecessor_relays = field_get_number(&fields, TAG_RELAYS, 1);
    }
    buffer_free(&records);
}

void receiver_finish(struct receiver *receiver, void (*on_message)(void))
{
    struct batch batch = {0};
    field_put_number(&batch.records, TAG_CHANNELS_CUT, import_count_cut());
    wire_send_once(&receiver->wire, MESSAGE_READY, &batch);
    predecessor_start(&receiver->wire, receiver->predecessor, on_message);
}

void receiver_refuse(struct receiver *receiver, int status, const struct buffer *problems)
{
    import_abandon(&receiver->imported);
    service_state_settle(false);
    struct batch batch = {0};
    record_put_number(&batch.records, (uint64_t)status);
    record_put_buffer(&batch.records, problems);
    wire_send_once(&receiver->wire, MESSAGE_REFUSED, &batch);
    close(receiver->wire.fd);
}

int receiver_inspect_carrier(struct receiver *receiver, int fd)
{
    struct batch batch = {0};
    int result = wire_receive(&(struct wire){.fd = fd, .cancel_fd = -1}, MSG_PEEK, &batch);
    if (result == MESSAGE_PROCESS_STATE) /* It is gone if an earlier start died as it collected. */
        result = process_state_get(&batch.records, &(pid_t){0}, &receiver->saved_services);
    batch_discard(&batch);
    return MIN(result, 0);
}

size_t receiver_collect(int fd)
{
    struct list imported = LIST_INIT(imported);
    struct wire carrier = {.fd = fd, .cancel_fd = -1};
    while (incoming_may_continue(incoming_receive(&carrier, false, &imported, NULL)))
        carrier.version = 0; /* Each message says its own. */
    close(fd);
    import_restore(&imported);
    return adopt(&imported);
}
