/*
 * A broker that keeps to the calls of lull.h's version 1, so that it builds against that too. A
 * message goes round every loop, one task after the other, and is written to each one's
 * subscribers.
 *
 *   subscribe    answers "ok"
 *   publish N    answers "ok" at once, and sends N to every subscriber
 *   batch N      the same, but a timer holds N back for a minute, or until the drain
 *   slowly N     the same, after 1.5 s of offloaded work
 */
#include <sys/queue.h>

#include "common.h"

struct subscriber {
    LIST_ENTRY(subscriber) link;
    lull_channel *channel; /* NULL unless it has subscribed. */
};

LIST_HEAD(subscribers, subscriber);

struct message {
    lull_service *service;
    size_t loop;
    long number;
};

static void deliver(void *arg);

static void pass_on(void *arg)
{
    struct message *message = arg;
    lull_loop *next = lull_service_loop(message->service, message->loop);
    if (!next || lull_post(next, deliver, message) < 0)
        free(message);
}

static void deliver(void *arg)
{
    struct message *message = arg;
    struct subscribers *all = lull_loop_state(lull_service_loop(message->service, message->loop++));
    for (struct subscriber *each = LIST_FIRST(all); each; each = LIST_NEXT(each, link))
        reply(each->channel, "%ld", message->number);
    pass_on(message);
}

static struct message *accept_message(lull_channel *channel, long number)
{
    struct message *message = malloc(sizeof *message);
    if (!message)
        abort();
    *message = (struct message){.service = service_of(channel), .number = number};
    reply(channel, "ok");
    return message;
}

static void publish(lull_channel *channel, long number)
{
    pass_on(accept_message(channel, number));
}

static void batch(lull_channel *channel, long number)
{
    lull_schedule(lull_channel_loop(channel), 60000, LULL_RUN_AT_DRAIN, pass_on,
                  accept_message(channel, number));
}

static void dawdle(UNUSED void *message)
{
    sleep_ms(1500);
}

static void slowly(lull_channel *channel, long number)
{
    lull_offload(lull_channel_loop(channel), dawdle, pass_on, accept_message(channel, number));
}

static void join(lull_channel *channel)
{
    struct subscriber *subscriber = lull_channel_state(channel);
    subscriber->channel = channel;
    LIST_INSERT_HEAD((struct subscribers *)lull_loop_state(lull_channel_loop(channel)), subscriber,
                     link);
}

static void subscribe(lull_channel *channel, UNUSED long number)
{
    join(channel);
    reply(channel, "ok");
}

static void on_message(lull_channel *channel, const void *data, size_t size)
{
    static const struct action actions[] = {
        {"subscribe", subscribe}, {"publish", publish}, {"batch", batch}, {"slowly", slowly}, {0}};
    act_or_echo(actions, channel, data, size);
}

static void on_close(lull_channel *channel, UNUSED enum lull_reason reason)
{
    struct subscriber *subscriber = lull_channel_state(channel);
    if (subscriber->channel)
        LIST_REMOVE(subscriber, link);
}

static int on_save(lull_channel *channel)
{
    const struct subscriber *subscriber = lull_channel_state(channel);
    return lull_save(channel, "s", subscriber->channel != NULL);
}

static int on_restore(lull_channel *channel, UNUSED const void *data, size_t size)
{
    if (size > 0)
        join(channel);
    return 0;
}

const struct lull_module lull_module = {
    .version = 1,
    .name = "broker",
    .flags = LULL_FRAMED,
    .loop_size = sizeof(struct subscribers),
    .channel_size = sizeof(struct subscriber),
    .on_message = on_message,
    .on_close = on_close,
    .on_save = on_save,
    .on_restore = on_restore,
};
