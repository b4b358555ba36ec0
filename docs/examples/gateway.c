/*
 * A gateway for lulld: passes each line to a backend, and answers with the backend's line, or with
 * an error once the deadline has passed. Each client has an outbound channel of its own.
 *
 * A request that is under way goes through an upgrade with both its channels and its deadline.
 */
#include <errno.h>
#include <lull.h>
#include <search.h>
#include <string.h>

/* A channel's state, whether it is a client's or leads to the backend. */
struct side {
    struct saved {
        uint64_t pair; /* The same in both sides of a pair; first, as the key in `unpaired`. */
        bool is_backend;
        bool is_waiting; /* A client that is owed an answer. */
    } saved;
    lull_channel *channel;
    struct side *other;
};

static struct side *side_of(lull_channel *channel)
{
    struct side *side = lull_channel_state(channel);
    side->channel = channel;
    return side;
}

static void answer(struct side *client, const void *line, size_t size)
{
    lull_send(client->channel, line, size);
    if (!client->saved.is_waiting)
        return;
    client->saved.is_waiting = false;
    lull_set_timer(client->channel, 0);
    lull_repay(client->channel);
    lull_resume(client->channel);
}

static void fail(struct side *client, const char *error)
{
    answer(client, error, strlen(error));
}

static void unpair(struct side *side)
{
    side->other->other = NULL;
    side->other = NULL;
}

static void ask(struct side *client, const void *line, size_t size)
{
    lull_loop *loop = lull_channel_loop(client->channel);
    lull_service *service = lull_loop_service(loop);
    lull_channel *backend;
    if (!client->other) {
        if (lull_connect(loop, lull_setting_text(service, "backend"), &backend) < 0) {
            fail(client, "error: the backend cannot be reached");
            return;
        }
        client->other = side_of(backend);
        client->other->other = client;
        client->other->saved.is_backend = true;
    }
    lull_send(client->other->channel, line, size);
    client->saved.is_waiting = true;
    lull_owe(client->channel);
    lull_pause(client->channel); /* One request at a time. */
    lull_set_timer(client->channel, (uint64_t)lull_setting_number(service, "deadline"));
}

static void on_message(lull_channel *channel, const void *line, size_t size)
{
    struct side *side = side_of(channel);
    if (!side->saved.is_backend)
        ask(side, line, size);
    else if (side->other && side->other->saved.is_waiting)
        answer(side->other, line, size);
}

static void on_timer(lull_channel *channel)
{
    struct side *client = side_of(channel);
    if (client->other) { /* Or its late answer would be taken for the next one. */
        lull_abort(client->other->channel);
        unpair(client);
    }
    fail(client, "error: the backend did not answer in time");
}

static int compare_pairs(const void *a, const void *b)
{
    return memcmp(a, b, sizeof(uint64_t));
}

/* The loop's state: a tree of restored sides whose other side has yet to be restored. */
static void **unpaired(lull_channel *channel)
{
    return lull_loop_state(lull_channel_loop(channel));
}

static void on_close(lull_channel *channel, enum lull_reason reason)
{
    struct side *side = side_of(channel), *other = side->other;
    if (side->saved.pair)
        tdelete(side, unpaired(channel), compare_pairs);
    if (!other)
        return;
    unpair(side);
    if (reason == LULL_CLOSED_MOVED)
        return;
    if (!side->saved.is_backend)
        lull_close(other->channel);
    else if (other->saved.is_waiting)
        fail(other, reason == LULL_CLOSED_UNREACHABLE ? "error: the backend cannot be reached"
                                                      : "error: the backend closed the connection");
}

static int on_save(lull_channel *channel)
{
    const struct side *side = side_of(channel);
    struct saved saved = side->saved;
    saved.pair = side->other ? (uintptr_t)(saved.is_backend ? side->other : side) : 0;
    return lull_save(channel, &saved, sizeof saved);
}

static int on_restore(lull_channel *channel, const void *data, size_t size)
{
    struct side *side = side_of(channel);
    if (size != sizeof side->saved)
        return -EBADMSG;
    memcpy(&side->saved, data, size);
    if (side->saved.is_waiting)
        lull_pause(channel);
    if (!side->saved.pair)
        return 0;

    struct side **first = tsearch(side, unpaired(channel), compare_pairs);
    if (first && *first != side) {
        side->other = *first;
        side->other->other = side;
        tdelete(side, unpaired(channel), compare_pairs);
        side->saved.pair = side->other->saved.pair = 0;
    }
    return first ? 0 : -ENOMEM;
}

static const struct lull_setting settings[] = {
    {.key = "backend", .type = LULL_TEXT},
    {.key = "deadline", .type = LULL_DURATION, .fallback = "5s", .min = 1, .max = 3600000},
    {0},
};

const struct lull_module lull_module = {
    .version = LULL_VERSION,
    .name = "gateway",
    .flags = LULL_FRAMED | LULL_SAVES_OWED,
    .loop_size = sizeof(void *),
    .channel_size = sizeof(struct side),
    .reloadable_settings = settings,
    .on_message = on_message,
    .on_timer = on_timer,
    .on_close = on_close,
    .on_save = on_save,
    .on_restore = on_restore,
};
