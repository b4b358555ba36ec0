#include "channel/handshake_queue.h"

#include "config/settings.h"

enum { STEPS_PER_TURN = 4 };

static struct queue {
    _Alignas(64) struct job
        job; /* Runs once in each turn of the loop, while there are handshakes to do. */
    struct timer timer;
    struct reactor *reactor;
    struct list to_begin, to_continue, begun;
    size_t begun_count, steps_left;
} queues[WORKERS_MAX];

static bool has_begun(const struct handshake_turn *turn)
{
    return !list_is_empty(&turn->in_begun);
}

static void spend_step(struct queue *queue, struct handshake_turn *turn)
{
    queue->steps_left--;
    if (has_begun(turn))
        return;
    turn->begun_ms = queue->reactor->now_ms;
    list_append(&queue->begun, &turn->in_begun);
    queue->begun_count++;
}

static void leave(struct queue *queue, struct handshake_turn *turn)
{
    queue->begun_count -= has_begun(turn);
    list_remove(&turn->in_begun);
    list_remove(&turn->in_waiting);
}

/* Returns whether another handshake may begin. */
static bool make_room(struct queue *queue)
{
    if (queue->begun_count < HANDSHAKES_MAX)
        return true;
    struct handshake_turn *oldest =
        CONTAINER_OF(queue->begun.next, struct handshake_turn, in_begun);
    if (queue->reactor->polled_ms < oldest->begun_ms + HANDSHAKE_SAFE_MS) {
        timer_fire_by(queue->reactor, &queue->timer, oldest->begun_ms + HANDSHAKE_SAFE_MS);
        return false;
    }
    leave(queue, oldest);
    oldest->evicted = true;
    job_queue(queue->reactor, oldest->job);
    return true;
}

/* Those that have begun go first, or under a flood none would ever finish. */
static struct handshake_turn *take_next(struct queue *queue)
{
    struct list *link = list_pop(&queue->to_continue);
    if (!link && !list_is_empty(&queue->to_begin) && make_room(queue))
        link = list_pop(&queue->to_begin);
    return link ? CONTAINER_OF(link, struct handshake_turn, in_waiting) : NULL;
}

static void grant_steps(struct job *job)
{
    struct queue *queue = CONTAINER_OF(job, struct queue, job);
    queue->steps_left = STEPS_PER_TURN;
    for (struct handshake_turn *turn; queue->steps_left > 0 && (turn = take_next(queue));) {
        spend_step(queue, turn);
        turn->granted = true;
        job_queue(queue->reactor, turn->job);
    }
    if (queue->steps_left < STEPS_PER_TURN)
        job_queue(queue->reactor, job);
}

static struct queue *queue_of(struct worker *worker)
{
    struct queue *queue = &queues[worker->index];
    if (!queue->reactor) {
        *queue = (struct queue){.timer.job = &queue->job,
                                .reactor = &worker->loop->reactor,
                                .to_begin = LIST_INIT(queue->to_begin),
                                .to_continue = LIST_INIT(queue->to_continue),
                                .begun = LIST_INIT(queue->begun),
                                .steps_left = STEPS_PER_TURN};
        job_init(&queue->job, grant_steps);
    }
    return queue;
}

void handshake_turn_init(struct handshake_turn *turn, struct job *job)
{
    *turn = (struct handshake_turn){.job = job,
                                    .in_waiting = LIST_INIT(turn->in_waiting),
                                    .in_begun = LIST_INIT(turn->in_begun)};
}

bool handshake_queue_ask(struct worker *worker, struct handshake_turn *turn)
{
    struct queue *queue = queue_of(worker);
    if (turn->granted) {
        turn->granted = false;
        return true;
    }
    if (!list_is_empty(&turn->in_waiting))
        return false;
    job_queue(queue->reactor, &queue->job);
    bool has_room =
        has_begun(turn) || (queue->begun_count < HANDSHAKES_MAX && list_is_empty(&queue->to_begin));
    if (queue->steps_left > 0 && list_is_empty(&queue->to_continue) && has_room) {
        spend_step(queue, turn);
        return true;
    }
    list_append(has_begun(turn) ? &queue->to_continue : &queue->to_begin, &turn->in_waiting);
    return false;
}

void handshake_queue_leave(struct worker *worker, struct handshake_turn *turn)
{
    struct queue *queue = queue_of(worker);
    leave(queue, turn);
    if (!list_is_empty(&queue->to_begin))
        job_queue(queue->reactor, &queue->job);
}
