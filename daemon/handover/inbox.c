#include "handover/inbox.h"

#include <errno.h>
#include <unistd.h>

#include "base/socket.h"
#include "base/thread.h"
#include "channel/intake.h"
#include "handover/estate.h"

static struct {
    pthread_mutex_t lock;
    pthread_cond_t changed;
    bool open;
    int fd;
} inbox = {.lock = PTHREAD_MUTEX_INITIALIZER, .changed = PTHREAD_COND_INITIALIZER};

int inbox_receive(const struct wire *wire, struct list *adoptees)
{
    struct parcel parcel = {0};
    int result = 0, message = wire_receive(wire, 0, &parcel);
    if (message == MESSAGE_CHANNELS)
        result = intake_unpack(&parcel, adoptees);
    else if (message == MESSAGE_COUNTS)
        result = estate_get_counts(&parcel.records);
    parcel_discard(&parcel);
    return result < 0 ? result : message;
}

size_t inbox_adopt_all(const struct wire *wire)
{
    struct list adoptees = LIST_INIT(adoptees);
    size_t count = 0;
    int result;
    do {
        result = inbox_receive(wire, &adoptees);
        count += intake_adopt(&adoptees);
        if (result < 0 && result != -EPIPE && result != -ETIMEDOUT)
            log_error("channels of the previous process were reset: %s", wire_explain(result));
    } while (result >= 0 || result == -EBADMSG || result == -EMFILE || result == -ENOMEM);
    return count;
}

static void *run_inbox(void *unused)
{
    inbox_adopt_all(&(struct wire){inbox.fd, -1, CLOCK_NEVER});
    pthread_mutex_lock(&inbox.lock);
    inbox.open = false;
    shutdown(inbox.fd, SHUT_RD);
    pthread_cond_broadcast(&inbox.changed);
    pthread_mutex_unlock(&inbox.lock);

    socket_wait(inbox.fd, POLLHUP, -1, CLOCK_NEVER);
    close(inbox.fd);
    group_release(&workers.group);
    return unused;
}

void inbox_start(int fd)
{
    pthread_mutex_lock(&inbox.lock);
    inbox.fd = fd;
    group_hold(&workers.group);
    inbox.open = thread_start("inbox", run_inbox, NULL) == 0;
    if (!inbox.open) {
        shutdown(fd, SHUT_RD);
        inbox_adopt_all(&(struct wire){fd, -1, 0});
        close(fd);
        group_release(&workers.group);
    }
    pthread_mutex_unlock(&inbox.lock);
}

void inbox_shut(uint64_t deadline_ms)
{
    pthread_mutex_lock(&inbox.lock);
    while (inbox.open && thread_wait(&inbox.changed, &inbox.lock, deadline_ms))
        continue;
    if (inbox.open)
        shutdown(inbox.fd, SHUT_RD);
    while (inbox.open) /* For what had been sent already. */
        thread_wait(&inbox.changed, &inbox.lock, CLOCK_NEVER);
    pthread_mutex_unlock(&inbox.lock);
}
