/*
 * A small Redis for lulld: PING, ECHO, GET, SET, INCR, PUBLISH and SUBSCRIBE, in RESP or inline.
 *
 * Its keys and its subscribers outlast an upgrade, and a stop delivers every message that it has
 * acknowledged. Keys, values and messages on their way may take 256 MiB in all.
 */
#ifndef _GNU_SOURCE
#define _GNU_SOURCE /* For twalk_r() and tdestroy(). */
#endif
#include <errno.h>
#include <inttypes.h>
#include <lull.h>
#include <pthread.h>
#include <search.h>
#include <stdatomic.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/queue.h>

enum { MEMORY_MAX = 256 << 20, TOPICS_MAX = 64, WORDS_MAX = 1 + TOPICS_MAX, SAVED_VERSION = 1 };
enum { HEADER_MAX = 24, OVERHEAD_BYTES = 96 };
enum counter { COMMANDS, DELIVERIES };

struct text {
    const char *data;
    size_t size;
};

#define TEXT(literal) ((struct text){literal, sizeof(literal) - 1})

/* A key and its value; or a topic, which Redis calls a channel, and its subscribers. */
struct item {
    struct text name, value; /* `name` is first, so that a text serves as a key in a tree. */
    LIST_HEAD(, subscription) subscriptions;
};

struct subscription {
    LIST_ENTRY(subscription) of_topic;
    struct subscription *next_of_client;
    struct item *topic;
    lull_ref *client;
};

/* The service's state. The lock also puts messages in one order for all subscribers. */
struct store {
    pthread_mutex_t lock;
    void *keys, *topics;
    atomic_size_t used_bytes;
};

/* A channel's state. */
struct client {
    struct subscription *subscriptions;
    size_t count;
};

/* One copy for all subscribers. */
struct message {
    atomic_size_t references;
    struct store *store;
    struct text topic, payload;
};

static lull_service *service_of(lull_channel *channel)
{
    return lull_loop_service(lull_channel_loop(channel));
}

static struct store *store_of(lull_channel *channel)
{
    return lull_service_state(service_of(channel));
}

/* ---- RESP ---- */

/* Reads a line such as "$3\r\n". Returns its size, 0 if it is incomplete, or -EBADMSG. */
static int read_header(const char *data, size_t size, char type, size_t *number)
{
    *number = 0;
    for (size_t i = 0; i < size; i++) {
        if (i > 1 && data[i] == '\r')
            return i + 1 == size ? 0 : data[i + 1] == '\n' ? (int)i + 2 : -EBADMSG;
        if (i == 0 ? data[i] != type : data[i] < '0' || data[i] > '9' || i > 9)
            return -EBADMSG;
        *number = i == 0 ? 0 : *number * 10 + (size_t)(data[i] - '0');
    }
    return 0;
}

/* `scan` holds where the next word begins, and how many words are still to come. */
static int64_t on_frame(lull_channel *channel, const void *bytes, size_t size,
                        struct lull_scan *scan)
{
    (void)channel;
    const char *data = bytes;
    if (data[0] != '*') {
        const char *newline = memchr(data + scan->offset, '\n', size - scan->offset);
        scan->offset = size;
        return newline ? newline + 1 - data : 0;
    }
    if (scan->offset == 0) {
        int header = read_header(data, size, '*', &scan->state);
        if (header <= 0)
            return header;
        scan->offset = (size_t)header;
    }
    for (size_t length; scan->state > 0 && scan->offset < size; scan->state--) {
        int header = read_header(data + scan->offset, size - scan->offset, '$', &length);
        if (header <= 0)
            return header;
        scan->offset += (size_t)header + length + 2;
    }
    return scan->state == 0 ? (int64_t)scan->offset : 0;
}

/* Splits a command that on_frame() has passed. Returns how many words it has, even past the room.
 */
static size_t split(const char *data, size_t size, struct text words[WORDS_MAX])
{
    size_t count = 0, length;
    bool is_inline = data[0] != '*';
    for (size_t at = is_inline ? 0 : (size_t)read_header(data, size, '*', &length); at < size;) {
        if (is_inline)
            for (length = 0; !strchr(" \r\n", data[at + length]);)
                length++;
        else
            at += (size_t)read_header(data + at, size - at, '$', &length);
        if ((length > 0 || !is_inline) && count++ < WORDS_MAX)
            words[count - 1] = (struct text){data + at, length};
        at += length + (is_inline ? 1 : 2);
    }
    return count;
}

static void say(lull_channel *channel, const char *reply)
{
    lull_write(channel, reply, strlen(reply));
}

static void say_number(lull_channel *channel, char type, int64_t number)
{
    char line[HEADER_MAX];
    snprintf(line, sizeof line, "%c%" PRId64 "\r\n", type, number);
    say(channel, line);
}

static void say_text(lull_channel *channel, struct text text)
{
    say_number(channel, '$', (int64_t)text.size);
    lull_write(channel, text.data, text.size);
    say(channel, "\r\n");
}

#define OUT_OF_MEMORY "-OOM miniredis is full\r\n"

/* ---- The store. All but release() need its lock. ---- */

/* Allocates `size` bytes, followed by copies of the two texts, and points those at the copies. */
static void *allocate(struct store *store, size_t size, struct text *first, struct text *second)
{
    size_t cost = OVERHEAD_BYTES + first->size + second->size;
    char *memory =
        store->used_bytes + cost <= MEMORY_MAX ? malloc(size + first->size + second->size) : NULL;
    if (memory) {
        store->used_bytes += cost;
        first->data = memcpy(memory + size, first->data, first->size);
        second->data = memcpy(memory + size + first->size, second->data, second->size);
    }
    return memory;
}

static void release(struct store *store, void *memory, struct text first, struct text second)
{
    store->used_bytes -= OVERHEAD_BYTES + first.size + second.size;
    free(memory);
}

static int compare(const void *left, const void *right)
{
    const struct text *a = left, *b = right;
    return a->size != b->size ? (a->size > b->size ? 1 : -1) : memcmp(a->data, b->data, a->size);
}

static struct item *find(void *const *tree, struct text name)
{
    struct item **found = tfind(&name, tree, compare);
    return found ? *found : NULL;
}

/* Adds an item, in place of any of that name. Returns NULL if there is no room. */
static struct item *put(struct store *store, void **tree, struct text name, struct text value)
{
    struct item *item = allocate(store, sizeof *item, &name, &value);
    if (!item)
        return NULL;
    *item = (struct item){.name = name, .value = value};
    struct item **place = tsearch(item, tree, compare), *spare = place ? *place : item;
    if (place)
        *place = item;
    if (!place || spare != item)
        release(store, spare, spare->name, spare->value);
    return place ? item : NULL;
}

static void drop_if_unused(struct store *store, struct item *topic)
{
    if (LIST_EMPTY(&topic->subscriptions)) {
        tdelete(topic, &store->topics, compare);
        release(store, topic, topic->name, topic->value);
    }
}

static bool subscribe(lull_channel *channel, struct text name)
{
    struct store *store = store_of(channel);
    struct client *client = lull_channel_state(channel);
    struct item *topic = find(&store->topics, name);
    for (struct subscription *each = client->subscriptions; each; each = each->next_of_client)
        if (each->topic == topic)
            return true;
    if (client->count == TOPICS_MAX ||
        (!topic && !(topic = put(store, &store->topics, name, TEXT("")))))
        return false;
    struct subscription *added = malloc(sizeof *added);
    if (!added) {
        drop_if_unused(store, topic);
        return false;
    }
    *added = (struct subscription){
        .next_of_client = client->subscriptions, .topic = topic, .client = lull_ref_new(channel)};
    LIST_INSERT_HEAD(&topic->subscriptions, added, of_topic);
    client->subscriptions = added;
    client->count++;
    lull_set_closes_last(channel, true); /* So a stop keeps it until the publishers are done. */
    return true;
}

/* ---- Commands. Each runs under the lock, and `words` are its arguments. ---- */

static void do_ping(lull_channel *channel, const struct text *words, size_t count)
{
    if (((struct client *)lull_channel_state(channel))->count > 0)
        say(channel, "*2\r\n$4\r\npong\r\n");
    else if (count == 0) {
        say(channel, "+PONG\r\n");
        return;
    }
    say_text(channel, count > 0 ? words[0] : TEXT(""));
}

static void do_echo(lull_channel *channel, const struct text *words, size_t count)
{
    (void)count;
    say_text(channel, words[0]);
}

static void do_get(lull_channel *channel, const struct text *words, size_t count)
{
    (void)count;
    const struct item *item = find(&store_of(channel)->keys, words[0]);
    if (item)
        say_text(channel, item->value);
    else
        say(channel, "$-1\r\n");
}

static void do_set(lull_channel *channel, const struct text *words, size_t count)
{
    (void)count;
    struct store *store = store_of(channel);
    say(channel, put(store, &store->keys, words[0], words[1]) ? "+OK\r\n" : OUT_OF_MEMORY);
}

static void do_incr(lull_channel *channel, const struct text *words, size_t count)
{
    (void)count;
    struct store *store = store_of(channel);
    const struct item *item = find(&store->keys, words[0]);
    struct text was = item ? item->value : TEXT("0");
    char digits[HEADER_MAX];
    snprintf(digits, sizeof digits, "%.*s", (int)was.size, was.data);
    int64_t number = strtoll(digits, NULL, 10);

    struct text now = {digits, (size_t)snprintf(digits, sizeof digits, "%" PRId64, number)};
    if (compare(&was, &now) != 0 || number == INT64_MAX) {
        say(channel, "-ERR value is not an integer or out of range\r\n");
        return;
    }
    now.size = (size_t)snprintf(digits, sizeof digits, "%" PRId64, ++number);
    if (put(store, &store->keys, words[0], now))
        say_number(channel, ':', number);
    else
        say(channel, OUT_OF_MEMORY);
}

static void do_subscribe(lull_channel *channel, const struct text *words, size_t count)
{
    for (size_t i = 0; i < count; i++) {
        if (!subscribe(channel, words[i])) {
            say(channel, "-ERR too many subscriptions\r\n");
            return;
        }
        say(channel, "*3\r\n$9\r\nsubscribe\r\n");
        say_text(channel, words[i]);
        say_number(channel, ':', (int64_t)((struct client *)lull_channel_state(channel))->count);
    }
}

/* On the subscriber's loop, without the lock. With no subscriber it only lets go of the message. */
static void deliver(lull_channel *subscriber, void *arg)
{
    struct message *message = arg;
    if (subscriber) {
        say(subscriber, "*3\r\n$7\r\nmessage\r\n");
        say_text(subscriber, message->topic);
        say_text(subscriber, message->payload);
        lull_count(service_of(subscriber), DELIVERIES, 1);
    }
    if (--message->references == 0)
        release(message->store, message, message->topic, message->payload);
}

static void do_publish(lull_channel *channel, const struct text *words, size_t count)
{
    (void)count;
    struct store *store = store_of(channel);
    struct text name = words[0], payload = words[1];
    struct message *message = allocate(store, sizeof *message, &name, &payload);
    if (!message) {
        say(channel, OUT_OF_MEMORY);
        return;
    }
    *message = (struct message){.references = 1, .store = store, .topic = name, .payload = payload};
    struct item *topic = find(&store->topics, name);
    size_t posted = 0, refused = 0;
    for (struct subscription *each = topic ? LIST_FIRST(&topic->subscriptions) : NULL; each;
         each = LIST_NEXT(each, of_topic)) {
        message->references++;
        if (lull_ref_post(each->client, deliver, message) == 0)
            posted++;
        else
            refused++;
    }
    message->references -= refused;
    deliver(NULL, message);
    if (refused > 0)
        say(channel, "-ERR the message has not reached every subscriber\r\n");
    else
        say_number(channel, ':', (int64_t)posted);
}

static const struct command {
    const char *name;
    size_t fewest, most; /* Arguments. */
    void (*run)(lull_channel *channel, const struct text *words, size_t count);
} commands[] = {
    {"PING", 0, 1, do_ping},
    {"ECHO", 1, 1, do_echo},
    {"GET", 1, 1, do_get},
    {"SET", 2, 2, do_set},
    {"INCR", 1, 1, do_incr},
    {"PUBLISH", 2, 2, do_publish},
    {"SUBSCRIBE", 1, TOPICS_MAX, do_subscribe},
    {0},
};

static void on_message(lull_channel *channel, const void *data, size_t size)
{
    struct text words[WORDS_MAX];
    size_t count = split(data, size, words);
    if (count == 0)
        return;
    const struct command *command = commands;
    while (command->name && (strlen(command->name) != words[0].size ||
                             strncasecmp(command->name, words[0].data, words[0].size) != 0))
        command++;

    if (!command->name) {
        say(channel, "-ERR unknown command\r\n");
    } else if (count - 1 < command->fewest || count - 1 > command->most) {
        say(channel, "-ERR wrong number of arguments\r\n");
    } else {
        lull_count(service_of(channel), COMMANDS, 1);
        pthread_mutex_lock(&store_of(channel)->lock);
        command->run(channel, words + 1, count - 1);
        pthread_mutex_unlock(&store_of(channel)->lock);
    }
}

/* ---- Starting and ending ---- */

static int on_start(lull_service *service)
{
    return -pthread_mutex_init(&((struct store *)lull_service_state(service))->lock, NULL);
}

static void on_stop(lull_service *service)
{
    tdestroy(((struct store *)lull_service_state(service))->keys, free);
}

static void on_open(lull_channel *channel)
{
    lull_set_high_water(channel,
                        SIZE_MAX); /* A client may send a whole pipeline before it reads. */
}

static void unsubscribe_all(lull_channel *channel)
{
    struct store *store = store_of(channel);
    struct client *client = lull_channel_state(channel);
    pthread_mutex_lock(&store->lock);
    for (struct subscription *each; (each = client->subscriptions); free(each)) {
        client->subscriptions = each->next_of_client;
        LIST_REMOVE(each, of_topic);
        drop_if_unused(store, each->topic);
        lull_ref_free(each->client);
    }
    pthread_mutex_unlock(&store->lock);
}

static void on_close(lull_channel *channel, enum lull_reason reason)
{
    (void)reason;
    unsubscribe_all(channel);
}

/* ---- Moving. A text is saved as its size and its bytes; both processes are on one machine. ----
 */

static bool take_text(struct text *saved, struct text *text)
{
    if (saved->size < sizeof text->size)
        return false;
    memcpy(&text->size, saved->data, sizeof text->size);
    if (text->size > saved->size - sizeof text->size)
        return false;
    text->data = saved->data + sizeof text->size;
    saved->data = text->data + text->size;
    saved->size -= sizeof text->size + text->size;
    return true;
}

/* Here and below, lulld notices by itself if a lull_save() has failed. */
static int on_save(lull_channel *channel)
{
    const struct client *client = lull_channel_state(channel);
    for (struct subscription *each = client->subscriptions; each; each = each->next_of_client) {
        lull_save(channel, &each->topic->name.size, sizeof each->topic->name.size);
        lull_save(channel, each->topic->name.data, each->topic->name.size);
    }
    return 0;
}

static int on_restore(lull_channel *channel, const void *data, size_t size)
{
    bool is_whole = true;
    pthread_mutex_lock(&store_of(channel)->lock);
    for (struct text saved = {data, size}, name; is_whole && saved.size > 0;)
        is_whole = take_text(&saved, &name) && subscribe(channel, name);
    pthread_mutex_unlock(&store_of(channel)->lock);
    if (!is_whole)
        unsubscribe_all(channel);
    return is_whole ? 0 : -EBADMSG;
}

static void save_item(const void *node, VISIT visit, void *service)
{
    const struct item *item = *(struct item *const *)node;
    if (visit != postorder && visit != leaf)
        return;
    lull_save_service(service, &item->name.size, sizeof item->name.size);
    lull_save_service(service, item->name.data, item->name.size);
    lull_save_service(service, &item->value.size, sizeof item->value.size);
    lull_save_service(service, item->value.data, item->value.size);
}

/* No other callback runs during these two, so they need no lock. */
static int on_save_service(lull_service *service)
{
    lull_save_service(service, &(char){SAVED_VERSION}, 1);
    twalk_r(((struct store *)lull_service_state(service))->keys, save_item, service);
    return 0;
}

static int on_restore_service(lull_service *service, const void *data, size_t size)
{
    struct store *store = lull_service_state(service);
    if (size == 0 || *(const char *)data != SAVED_VERSION)
        return -EPROTONOSUPPORT;
    for (struct text saved = {(const char *)data + 1, size - 1}, name, value; saved.size > 0;) {
        if (!take_text(&saved, &name) || !take_text(&saved, &value))
            return -EBADMSG;
        if (!put(store, &store->keys, name, value))
            return -ENOMEM;
    }
    return 0;
}

static const struct lull_counter counters[] = {
    [COMMANDS] = {"commands", "Commands that were run."},
    [DELIVERIES] = {"deliveries", "Messages that were written to subscribers."},
    {0},
};

const struct lull_module lull_module = {
    .version = LULL_VERSION,
    .name = "miniredis",
    .service_size = sizeof(struct store),
    .channel_size = sizeof(struct client),
    .counters = counters,
    .on_start = on_start,
    .on_stop = on_stop,
    .on_open = on_open,
    .on_frame = on_frame,
    .on_message = on_message,
    .on_close = on_close,
    .on_save = on_save,
    .on_restore = on_restore,
    .on_save_service = on_save_service,
    .on_restore_service = on_restore_service,
};
