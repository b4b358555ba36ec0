/*
 * A broker whose work takes roundabout ways. Its subscribers close last. These are answered
 * with "ok" at once.
 *
 *   subscribe
 *   will N       sends N to every subscriber, from this channel's on_close
 *   ponder N     sends N from a timer that is held for the drain, and that takes 200 ms
 *   twice N      holds N for the drain, posts it, and holds it for the drain again
 *
 * These two owe their answers:
 *
 *   commit N     sends N after 500 ms, and answers "ok"
 *   call PORT    works for 700 ms, and answers with what that port says to "add 1"
 *
 * With HERALD_KEEPS_STATE it is the module "steward", which moves whole. `exits` names a callback
 * that calls exit().
 */
#include <sys/queue.h>

#include "common.h"

struct client {
    LIST_ENTRY(client) link;
    lull_channel *subscriber, *caller;
    long will, pending;
};

LIST_HEAD(subscribers, client);

struct message {
    lull_loop *loop;
    long number;
};

static struct client *client_of(lull_channel *channel)
{
    return lull_channel_state(channel);
}

static struct message *new_message(lull_loop *loop, long number)
{
    struct message *message = malloc(sizeof *message);
    if (!message)
        abort();
    *message = (struct message){loop, number};
    return message;
}

static void deliver(void *arg)
{
    struct message *message = arg;
    struct subscribers *all = lull_loop_state(message->loop);
    for (struct client *each = LIST_FIRST(all); each; each = LIST_NEXT(each, link))
        reply(each->subscriber, "%ld", message->number);
    free(message);
}

static void publish(void *arg)
{
    struct message *message = arg;
    lull_loop *loop;
    for (size_t i = 0; (loop = lull_service_loop(lull_loop_service(message->loop), i)); i++)
        if (lull_post(loop, deliver, new_message(loop, message->number)) < 0)
            abort();
    free(message);
}

static void hold(lull_fn *fn, struct message *message)
{
    if (lull_schedule(message->loop, 60000, LULL_RUN_AT_DRAIN, fn, message) < 0)
        fn(message);
}

static void publish_slowly(void *message)
{
    sleep_ms(200);
    publish(message);
}

static void ponder(lull_channel *channel, long number)
{
    hold(publish_slowly, new_message(lull_channel_loop(channel), number));
    reply(channel, "ok");
}

static void hold_again(void *message)
{
    hold(publish, message);
}

static void post_to_hold_again(void *message)
{
    if (lull_post(((struct message *)message)->loop, hold_again, message) < 0)
        abort();
}

static void twice(lull_channel *channel, long number)
{
    hold(post_to_hold_again, new_message(lull_channel_loop(channel), number));
    reply(channel, "ok");
}

static void will(lull_channel *channel, long number)
{
    client_of(channel)->will = number;
    reply(channel, "ok");
}

static void on_timer(lull_channel *channel)
{
    publish(new_message(lull_channel_loop(channel), client_of(channel)->pending));
    reply(channel, "ok");
    lull_repay(channel);
}

static void commit(lull_channel *channel, long number)
{
    client_of(channel)->pending = number;
    lull_owe(channel);
    lull_set_timer(channel, 500);
}

static void join(lull_channel *channel)
{
    struct client *client = client_of(channel);
    client->subscriber = channel;
    LIST_INSERT_HEAD((struct subscribers *)lull_loop_state(lull_channel_loop(channel)), client,
                     link);
    lull_set_closes_last(channel, true);
}

static void subscribe(lull_channel *channel, UNUSED long number)
{
    join(channel);
    reply(channel, "ok");
}

static lull_channel *dial(lull_loop *loop, long port)
{
    char address[32];
    lull_channel *outbound;
    snprintf(address, sizeof address, "127.0.0.1:%ld", port);
    if (lull_connect(loop, address, &outbound) < 0)
        abort();
    return outbound;
}

static void ask_server(lull_channel *channel, void *port)
{
    lull_channel *outbound = dial(lull_channel_loop(channel), (long)port);
    client_of(outbound)->caller = channel;
    reply(outbound, "add 1");
}

static void dawdle(UNUSED void *port)
{
    sleep_ms(700);
}

static void call(lull_channel *channel, long port)
{
    lull_owe(channel);
    lull_offload_for(channel, dawdle, ask_server, number_as_arg(port));
}

static void on_message(lull_channel *channel, const void *data, size_t size)
{
    static const struct action actions[] = {{"subscribe", subscribe},
                                            {"will", will},
                                            {"ponder", ponder},
                                            {"twice", twice},
                                            {"call", call},
                                            {"commit", commit},
                                            {0}};
    lull_channel *caller = client_of(channel)->caller;
    if (!caller) {
        act_or_echo(actions, channel, data, size);
        return;
    }
    lull_send(caller, data, size);
    lull_repay(caller);
    lull_close(channel);
}

static void on_close(lull_channel *channel, enum lull_reason reason)
{
    struct client *client = client_of(channel);
    if (client->subscriber)
        LIST_REMOVE(client, link);
    if (client->will && reason != LULL_CLOSED_MOVED)
        publish(new_message(lull_channel_loop(channel), client->will));
}

static int on_save(lull_channel *channel)
{
    return lull_save(channel, "s", client_of(channel)->subscriber != NULL);
}

static int on_restore(lull_channel *channel, UNUSED const void *data, size_t size)
{
    if (size > 0)
        join(channel);
    return 0;
}

static void note_tick(void *service)
{
    *(_Atomic bool *)lull_service_state(service) = true;
}

static void on_loop_start(lull_loop *loop)
{
    lull_service *service = lull_loop_service(loop);
    lull_schedule(loop, 0, 0, note_tick, service);
}

#ifdef HERALD_KEEPS_STATE
static int on_save_service(lull_service *service)
{
    if (setting_is(service, "exits", "on_save_service"))
        exit(0);
    sleep_ms(50);
    return 0;
}

static int on_restore_service(lull_service *service, UNUSED const void *data, UNUSED size_t size)
{
    if (setting_is(service, "exits", "on_restore_service"))
        exit(3);
    if (*(_Atomic bool *)lull_service_state(service))
        lull_log(service, LULL_INFO, "a timer ran before the restore");
    return 0;
}
#endif

const struct lull_module lull_module = {
    .version = LULL_VERSION,
    .flags = LULL_FRAMED,
    .service_size = sizeof(_Atomic bool),
    .loop_size = sizeof(struct subscribers),
    .channel_size = sizeof(struct client),
    .settings = (const struct lull_setting[]){{"exits", LULL_TEXT, "", 0, 0}, {0}},
    .on_loop_start = on_loop_start,
    .on_message = on_message,
    .on_timer = on_timer,
    .on_close = on_close,
    .on_save = on_save,
    .on_restore = on_restore,
#ifdef HERALD_KEEPS_STATE
    .name = "steward",
    .on_save_service = on_save_service,
    .on_restore_service = on_restore_service,
#else
    .name = "herald",
#endif
};
