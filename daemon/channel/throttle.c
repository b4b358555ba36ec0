#include "channel/throttle.h"

#include "channel/budget.h"
#include "service/worker.h"

/* Those that have a turn count as stalled unless together they gain this much in this time. */
enum { PROGRESS_BYTES = 64 * 1024, PROGRESS_MS = 1000 };

/* One for each worker. */
static struct throttle {
    struct reactor *reactor;
    struct job job;
    struct timer timer;
    struct list reading, waiting;
    uint64_t claimed_bytes;      /* The most that the messages in `reading` can come to. */
    uint64_t read_bytes, due_ms; /* What they have gained, and when that is next checked. */
} throttles[WORKERS_MAX];

struct throttle *throttle_of(const struct worker *worker)
{
    return &throttles[worker->index];
}

static struct throttle_turn *turn_of(struct list *link)
{
    return CONTAINER_OF(link, struct throttle_turn, link);
}

static bool has_room(const struct throttle *throttle, const struct throttle_turn *turn)
{
    uint64_t room_bytes = budget_limit_bytes() / 4 / workers.group.count;
    return throttle->claimed_bytes == 0 ||
           throttle->claimed_bytes + turn->claim_bytes <= room_bytes;
}

static void grant(struct throttle *throttle, struct throttle_turn *turn)
{
    list_remove(&turn->link);
    list_append(&throttle->reading, &turn->link);
    throttle->claimed_bytes += turn->claim_bytes;
    turn->granted = true;
    job_queue(throttle->reactor, turn->job);
}

static void grant_while_there_is_room(struct throttle *throttle)
{
    while (!list_is_empty(&throttle->waiting) &&
           has_room(throttle, turn_of(throttle->waiting.next)))
        grant(throttle, turn_of(throttle->waiting.next));
}

static void give_up_turn(struct throttle *throttle, struct throttle_turn *turn)
{
    list_remove(&turn->link);
    throttle->claimed_bytes -= turn->granted ? turn->claim_bytes : 0;
    *turn = (struct throttle_turn){0};
}

static void watch_progress(struct throttle *throttle)
{
    throttle->read_bytes = 0;
    throttle->due_ms = throttle->reactor->now_ms + PROGRESS_MS;
    timer_fire_by(throttle->reactor, &throttle->timer, throttle->due_ms);
}

static void on_timer(struct job *job)
{
    struct throttle *throttle = CONTAINER_OF(job, struct throttle, job);
    if (list_is_empty(&throttle->waiting))
        return;
    if (throttle->reactor->polled_ms < throttle->due_ms) {
        timer_fire_by(throttle->reactor, &throttle->timer, throttle->due_ms);
    } else if (throttle->read_bytes >= PROGRESS_BYTES) {
        watch_progress(throttle);
    } else {
        LIST_EACH (at, &throttle->reading)
            give_up_turn(throttle, turn_of(at));
        LIST_EACH (at, &throttle->waiting)
            grant(throttle, turn_of(at));
    }
}

void throttle_init_worker(struct worker *worker)
{
    struct throttle *throttle = throttle_of(worker);
    *throttle = (struct throttle){.reactor = &worker->loop->reactor, .timer.job = &throttle->job};
    job_init(&throttle->job, on_timer);
    list_init(&throttle->reading);
    list_init(&throttle->waiting);
}

bool throttle_may_read(struct throttle *throttle, struct throttle_turn *turn, struct job *job,
                       size_t held_bytes, size_t most_bytes)
{
    if (turn->claim_bytes > 0)
        return turn->granted;
    if (held_bytes < BUDGET_FRUGAL_READ_BYTES || !budget_is_short())
        return true;

    if (list_is_empty(&throttle->waiting))
        watch_progress(throttle);
    *turn = (struct throttle_turn){.job = job, .claim_bytes = (uint32_t)most_bytes};
    list_append(&throttle->waiting, &turn->link);
    grant_while_there_is_room(throttle);
    return turn->granted;
}

void throttle_note_read(struct throttle *throttle, const struct throttle_turn *turn, size_t bytes)
{
    throttle->read_bytes += turn->granted ? bytes : 0;
}

void throttle_leave(struct throttle *throttle, struct throttle_turn *turn)
{
    if (turn->claim_bytes == 0)
        return;
    throttle->read_bytes += turn->granted ? PROGRESS_BYTES : 0;
    give_up_turn(throttle, turn);
    grant_while_there_is_room(throttle);
}
