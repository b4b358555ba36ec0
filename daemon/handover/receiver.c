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
#include "handover/successor.h"

enum { PATIENCE_MS = 5000 };

static int64_t take_variable(const char *name)
{
    int64_t number = -1;
    const char *text = getenv(name);
    if (text)
        quantity_parse_number(text, &number);
    unsetenv(name);
    return number;
}

void taker_init(struct taker *taker)
{
    int64_t fd = take_variable(SUCCESSOR_FD_VARIABLE);
    if (fd > INT_MAX || fcntl((int)fd, F_SETFD, FD_CLOEXEC) < 0)
        fd = -1;
    *taker =
        (struct taker){.wire = {(int)fd, -1, CLOCK_NEVER},
                       .version_known = take_variable(SUCCESSOR_VERSION_VARIABLE) == WIRE_VERSION,
                       .reporter = take_variable(SUCCESSOR_REPORTER_VARIABLE),
                       .adoptees = LIST_INIT(taker->adoptees)};
}

int taker_greet(struct taker *taker, struct list *stock)
{
    struct parcel parcel = {0};
    record_put_number(&parcel.records, (uint64_t)getpid());
    int result = wire_send_once(&taker->wire, MESSAGE_HELLO, &parcel);
    if (!taker->version_known)
        return -EPROTONOSUPPORT;

    for (int message = 0; result == 0 && message != MESSAGE_ESTATE; parcel_discard(&parcel)) {
        message = wire_receive(&taker->wire, 0, &parcel);
        if (message == MESSAGE_LISTENERS)
            result = estate_get_listeners(&parcel, stock);
        else if (message == MESSAGE_ESTATE)
            result = estate_get(&parcel.records, &taker->predecessor, &taker->drained);
        else
            result = message < 0 ? message : -EBADMSG;
    }
    if (result == 0 && taker_hears_reports(taker)) /* Takes up its offer. */
        result = wire_send(&taker->wire, MESSAGE_ASK_STATE, NULL);
    return result;
}

int taker_offer(struct taker *taker, struct list *listeners, const struct config *config)
{
    struct parcel parcel = {0};
    estate_put_offer(&parcel.records, listeners, config);
    return wire_send_once(&taker->wire, MESSAGE_OFFER, &parcel);
}

ssize_t taker_take(struct taker *taker)
{
    int result;
    while ((result = inbox_receive(&taker->wire, &taker->adoptees, NULL)) == MESSAGE_CHANNELS)
        continue;
    if (result != MESSAGE_COUNTS)
        return result < 0 ? result : -EBADMSG;

    intake_restore(&taker->adoptees);
    bool stopping = socket_wait(taker->wire.cancel_fd, POLLIN, -1, 0) == 0;
    result = stopping ? -ECANCELED : wire_send(&taker->wire, MESSAGE_TAKEN, NULL);
    return result < 0 ? result : (ssize_t)intake_adopt(&taker->adoptees);
}

void taker_await_promotion(struct taker *taker)
{
    taker->wire = (struct wire){taker->wire.fd, -1, clock_now_ms() + PATIENCE_MS};
    wire_send(&taker->wire, MESSAGE_SERVING, NULL);
    struct buffer records = {0};
    /* If none comes, it must carry on anyway. */
    taker->predecessor_relays =
        inbox_receive(&taker->wire, &taker->adoptees, &records) == MESSAGE_PROMOTED &&
        buffer_size(&records) > 0;
    buffer_free(&records);
}

void taker_finish(struct taker *taker, void (*on_message)(void))
{
    bool reports = taker_hears_reports(taker);
    struct parcel parcel = {0};
    if (reports && intake_count_cut() > 0)
        record_put_number(&parcel.records, intake_count_cut());
    wire_send_once(&taker->wire, MESSAGE_READY, &parcel);
    predecessor_start(taker->wire.fd, taker->predecessor, reports, on_message);
}

void taker_refuse(struct taker *taker, int status, const struct buffer *problems)
{
    intake_abandon(&taker->adoptees);
    struct parcel parcel = {0};
    record_put_number(&parcel.records, (uint64_t)status);
    record_put_buffer(&parcel.records, problems);
    wire_send_once(&taker->wire, MESSAGE_REFUSED, &parcel);
    close(taker->wire.fd);
}

int taker_inspect_carrier(struct taker *taker, int fd)
{
    struct parcel parcel = {0};
    int result = wire_receive(&(struct wire){fd, -1, 0}, MSG_PEEK, &parcel);
    if (result == MESSAGE_ESTATE) /* It is gone if an earlier start died as it collected. */
        result = estate_get(&parcel.records, &(pid_t){0}, &taker->drained);
    parcel_discard(&parcel);
    return MIN(result, 0);
}

size_t taker_collect(int fd)
{
    struct list adoptees = LIST_INIT(adoptees);
    size_t count = 0;
    int message;
    do {
        message = inbox_receive(&(struct wire){fd, -1, 0}, &adoptees, NULL);
        count += intake_adopt(&adoptees);
    } while (inbox_goes_on(message));
    close(fd);
    return count;
}
