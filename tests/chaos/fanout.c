/*
 * The ledger's module for version 1 of lull.h. It keeps no service state: each loop lists its own
 * subscribers, and a message is posted to every loop. It knows Redis's inline PUBLISH and
 * SUBSCRIBE, for the one topic "t".
 */
#include <sys/queue.h>

#include "../modules/common.h"

#define PUBLISH "PUBLISH t "
#define SUBSCRIBED "*3\r\n$9\r\nsubscribe\r\n$1\r\nt\r\n:1\r\n"
#define MESSAGE "*3\r\n$7\r\nmessage\r\n$1\r\nt\r\n$%d\r\n%.*s\r\n"

struct client {
    LIST_ENTRY(client) of_loop;
    lull_channel *subscriber; /* NULL unless it has subscribed. */
};

LIST_HEAD(subscribers, client);

struct delivery {
    lull_loop *loop;
    char *text;
};

static void deliver(void *arg)
{
    struct delivery *delivery = arg;
    struct subscribers *subscribers = lull_loop_state(delivery->loop);
    for (struct client *each = LIST_FIRST(subscribers); each; each = LIST_NEXT(each, of_loop))
        lull_write(each->subscriber, delivery->text, strlen(delivery->text));
    free(delivery->text);
    free(delivery);
}

/* A task that is dropped at the timeout is never run, so its delivery is never freed. */
void __lsan_ignore_object(const void *object) __attribute__((weak));

static void publish(lull_channel *channel, const char *payload, int size)
{
    lull_loop *loop;
    if (payload[size - 1] == '!') /* Meanwhile the other loops may begin a hand-over or a drain. */
        sleep_ms(2);
    for (size_t i = 0; (loop = lull_service_loop(service_of(channel), i)); i++) {
        struct delivery *delivery = malloc(sizeof *delivery);
        if (!delivery || asprintf(&delivery->text, MESSAGE, size, size, payload) < 0)
            abort();
        delivery->loop = loop;
        if (__lsan_ignore_object)
            __lsan_ignore_object(delivery);
        if (lull_post(loop, deliver, delivery) < 0) {
            free(delivery->text);
            free(delivery);
            lull_write(channel, "-ERR\r\n", strlen("-ERR\r\n"));
            return;
        }
    }
    lull_write(channel, ":1\r\n", strlen(":1\r\n"));
}

static void subscribe(lull_channel *channel)
{
    struct subscribers *subscribers = lull_loop_state(lull_channel_loop(channel));
    struct client *client = lull_channel_state(channel);
    client->subscriber = channel;
    LIST_INSERT_HEAD(subscribers, client, of_loop);
}

static void on_message(lull_channel *channel, const void *data, size_t size)
{
    if (size > strlen(PUBLISH) && memcmp(data, PUBLISH, strlen(PUBLISH)) == 0) {
        publish(channel, (const char *)data + strlen(PUBLISH), (int)(size - strlen(PUBLISH)));
    } else {
        subscribe(channel);
        lull_write(channel, SUBSCRIBED, strlen(SUBSCRIBED));
    }
}

static void on_close(lull_channel *channel, UNUSED enum lull_reason reason)
{
    struct client *client = lull_channel_state(channel);
    if (client->subscriber)
        LIST_REMOVE(client, of_loop);
}

static int on_save(lull_channel *channel)
{
    const struct client *client = lull_channel_state(channel);
    return client->subscriber ? lull_save(channel, "t", 1) : 0;
}

static int on_restore(lull_channel *channel, UNUSED const void *data, size_t size)
{
    if (size > 0)
        subscribe(channel);
    return 0;
}

const struct lull_module lull_module = {
    .version = 1,
    .name = "fanout",
    .flags = LULL_FRAMED,
    .loop_size = sizeof(struct subscribers),
    .channel_size = sizeof(struct client),
    .on_message = on_message,
    .on_close = on_close,
    .on_save = on_save,
    .on_restore = on_restore,
};
