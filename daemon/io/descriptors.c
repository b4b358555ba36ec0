#include "io/descriptors.h"

#include <errno.h>
#include <fcntl.h>
#include <poll.h>
#include <pthread.h>
#include <sys/resource.h>
#include <unistd.h>

#include "base/clock.h"
#include "loop/group.h"

enum {
    COUNT_INTERVAL_MS = 100,      /* The rest between two counts: at least this, */
    COUNT_REST_FACTOR = 1000,     /* or this many times as long as the last one took, */
    COUNT_INTERVAL_MAX_MS = 2000, /* up to this. */
    COUNT_MARGIN = 4096, /* How far it looks past the most that were ever known to be open. */
    POLLED_AT_ONCE = 1024,
    UNCOUNTED = INT_MAX,
};

struct latch descriptors_returned;

static _Atomic int64_t taken, reserved;
static _Atomic int64_t allowed = UNCOUNTED;

static struct {
    pthread_mutex_t lock;
    const struct group *workers; /* NULL before the first count. */
    int64_t listeners, most_open;
    uint64_t due_ms;
} counting = {.lock = PTHREAD_MUTEX_INITIALIZER};

/* poll() marks each number that is not open, and unlike /proc it needs no descriptor itself. */
static int64_t count_open_below(int64_t end)
{
    int64_t open = 0;
    struct pollfd polled[POLLED_AT_ONCE];
    for (int64_t first = 0; first < end; first += POLLED_AT_ONCE) {
        nfds_t count = (nfds_t)MIN(end - first, POLLED_AT_ONCE);
        for (nfds_t i = 0; i < count; i++)
            polled[i] = (struct pollfd){.fd = (int)first + (int)i};
        if (poll(polled, count, 0) < 0)
            return -errno;
        for (nfds_t i = 0; i < count; i++)
            open += !(polled[i].revents & POLLNVAL);
    }
    return open;
}

/* Each of the workers' sockets was taken before it was opened. */
static int64_t count_workers_sockets(const struct group *workers)
{
    size_t count = 0;
    for (size_t i = 0; i < workers->count; i++)
        count += workers->loops[i].reactor.watches;
    return (int64_t)count;
}

static void count(void)
{
    uint64_t began_us = clock_now_us();
    struct rlimit files = {0};
    getrlimit(RLIMIT_NOFILE, &files);
    int64_t limit = (int64_t)MIN(files.rlim_cur, INT_MAX), taken_now = taken;
    counting.most_open = MAX(counting.most_open, taken_now);

    int64_t sockets_before = count_workers_sockets(counting.workers);
    int64_t open = count_open_below(MIN(limit, counting.most_open + COUNT_MARGIN));
    int64_t sockets_after = count_workers_sockets(counting.workers);
    if (open < 0)
        return;
    int64_t unused = limit - MAX(open - MIN(sockets_before, sockets_after), 0);
    int64_t reserve = MIN(DESCRIPTORS_RESERVED + counting.listeners, unused / 2);
    reserved = reserve;
    allowed = unused - reserve;
    counting.most_open = MAX(counting.most_open, open);

    uint64_t rest_ms = (clock_now_us() - began_us) * COUNT_REST_FACTOR / 1000;
    counting.due_ms = began_us / 1000 + MIN(MAX(rest_ms, COUNT_INTERVAL_MS), COUNT_INTERVAL_MAX_MS);
}

void descriptors_count(const struct group *workers, size_t listeners)
{
    pthread_mutex_lock(&counting.lock);
    counting.workers = workers;
    counting.listeners = (int64_t)listeners;
    counting.due_ms = 0;
    count();
    pthread_mutex_unlock(&counting.lock);
}

void descriptors_count_if_due(void)
{
    pthread_mutex_lock(&counting.lock);
    if (counting.workers && clock_now_ms() >= counting.due_ms)
        count();
    pthread_mutex_unlock(&counting.lock);
}

bool descriptors_have_room(size_t count)
{
    return taken + (int64_t)count <= allowed;
}

void descriptors_take(size_t count)
{
    taken += (int64_t)count;
}

void descriptors_return(size_t count)
{
    taken -= (int64_t)count;
    latch_trip(&descriptors_returned);
}

bool descriptors_are_short(void)
{
    return allowed == UNCOUNTED || taken > allowed + reserved / 4;
}

int descriptors_try(int count)
{
    int fds[DESCRIPTORS_RESERVED], opened = 0;
    while (opened < count && (fds[opened] = fcntl(STDIN_FILENO, F_DUPFD_CLOEXEC, 0)) >= 0)
        opened++;
    int result = opened < count ? -errno : 0;
    while (opened > 0)
        close(fds[--opened]);
    return result;
}
