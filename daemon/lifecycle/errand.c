#include "lifecycle/errand.h"

#include <errno.h>

#include "base/thread.h"
#include "lifecycle/stop.h"

static pthread_mutex_t lock = PTHREAD_MUTEX_INITIALIZER;
static pthread_cond_t ended = PTHREAD_COND_INITIALIZER;
static const char *running;
static _Thread_local bool has_turn;

int errand_begin(const char *name, uint64_t deadline_ms)
{
    pthread_mutex_lock(&lock);
    while (running && !stop_facts().cause && thread_wait(&ended, &lock, deadline_ms))
        continue;
    int result = stop_facts().cause ? -ESHUTDOWN : running ? -ETIMEDOUT : 0;
    if (result == 0) {
        running = name;
        has_turn = true;
    }
    pthread_mutex_unlock(&lock);
    return result;
}

void errand_end(void)
{
    if (!has_turn)
        return;
    has_turn = false;
    pthread_mutex_lock(&lock);
    running = NULL;
    pthread_cond_broadcast(&ended);
    pthread_mutex_unlock(&lock);
}

const char *errand_wait(uint64_t deadline_ms)
{
    pthread_mutex_lock(&lock);
    while (running && thread_wait(&ended, &lock, deadline_ms))
        continue;
    const char *name = running;
    pthread_mutex_unlock(&lock);
    return name;
}
