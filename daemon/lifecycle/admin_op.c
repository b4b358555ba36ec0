#include "lifecycle/admin_op.h"

#include <errno.h>
#include <stdio.h>

#include "base/clock.h"
#include "base/log.h"
#include "base/thread.h"
#include "lifecycle/stop.h"

enum { SLOW_MS = 2000 };

static pthread_mutex_t lock = PTHREAD_MUTEX_INITIALIZER;
static pthread_cond_t ended = PTHREAD_COND_INITIALIZER;
static const char *running;
static char step[256];
static _Thread_local bool has_turn;
static _Thread_local void (*undo_fn)(void *), *undo_arg;

/* Under the lock. Returns false at the deadline. */
static bool wait_for_turn(uint64_t deadline_ms)
{
    while (running && !stop_get().cause)
        if (!thread_wait(&ended, &lock, deadline_ms))
            return false;
    return true;
}

int admin_op_begin(const char *name, uint64_t deadline_ms)
{
    uint64_t slow_ms = clock_now_ms() + SLOW_MS;
    pthread_mutex_lock(&lock);
    if (!wait_for_turn(MIN(slow_ms, deadline_ms)) && running) {
        log_warning("%s waits for %s%s", name, running, step);
        wait_for_turn(deadline_ms);
    }
    int result = stop_get().cause ? -ESHUTDOWN : running ? -ETIMEDOUT : 0;
    if (result == 0) {
        running = name;
        step[0] = '\0';
        has_turn = true;
    }
    pthread_mutex_unlock(&lock);
    return result;
}

void admin_op_note_step(const char *doing, const char *subject)
{
    pthread_mutex_lock(&lock);
    snprintf(step, sizeof step, ", which is %s %s", doing, subject);
    pthread_mutex_unlock(&lock);
}

void admin_op_end(void)
{
    if (!has_turn)
        return;
    has_turn = false;
    pthread_mutex_lock(&lock);
    running = NULL;
    pthread_cond_broadcast(&ended);
    pthread_mutex_unlock(&lock);
}

void admin_op_set_undo(void (*undo)(void *), void *arg)
{
    undo_fn = undo;
    undo_arg = arg;
}

void admin_op_abandon_current(void)
{
    if (undo_fn)
        undo_fn(undo_arg);
    undo_fn = NULL;
    admin_op_end();
}

const char *admin_op_wait(uint64_t deadline_ms)
{
    pthread_mutex_lock(&lock);
    while (running && thread_wait(&ended, &lock, deadline_ms))
        continue;
    const char *name = running;
    pthread_mutex_unlock(&lock);
    return name;
}
