/*
 * The spool handler: appends each message to a file as one line, and answers once it is on disk.
 *
 * Each loop has at most one batch being written, off the loop, while the next one fills. So one
 * sync covers many messages, and a channel's messages and answers keep their order. A channel owes
 * a reply for each batch that it has messages in, even in a one-way service, so that neither the
 * drain nor a hand-over gets ahead of the disk.
 *
 * A disk that falls behind pauses channels and never resets one. No message is delivered to a full
 * batch, so a batch holds at most PAUSE_ALL_BYTES plus one line.
 */
#include <errno.h>
#include <string.h>
#include <sys/queue.h>

#include "builtin/spool_file.h"
#include "builtin/spool_lines.h"

/* Sizes of the batch that is filling. */
enum {
    PAUSE_SENDER_BYTES = 1024 * 1024,   /* From here a channel is paused after its next message. */
    PAUSE_ALL_BYTES = 16 * 1024 * 1024, /* Full: every channel of the loop is paused. */
};

/* One channel's messages in one batch. It is in that batch's list while it has any. */
struct sender {
    LIST_ENTRY(sender) in_batch;
    lull_channel *channel;
    size_t messages;
};

struct batch {
    struct spool_lines lines;
    LIST_HEAD(, sender) senders; /* A sender that closes leaves this list, but its lines stay. */
    int result;
};

/* A channel's state. */
struct client {
    TAILQ_ENTRY(client) in_spooler;
    lull_channel *channel;
    struct sender senders[2]; /* One for each of the spooler's batches. */
};

/* A loop's state. */
struct spooler {
    lull_loop *loop;
    TAILQ_HEAD(, client) clients; /* The one that joined a batch longest ago comes first. */
    struct batch batches[2];
    unsigned filling; /* The index of the batch that is filling. The other is written, or empty. */
    bool busy;        /* A write is under way, or a task will start one. */
    bool all_paused;
};

static struct spooler *spooler_of(lull_channel *channel)
{
    return lull_loop_state(lull_channel_loop(channel));
}

static struct batch *filling_batch(struct spooler *spooler)
{
    return &spooler->batches[spooler->filling];
}

static struct batch *writing_batch(struct spooler *spooler)
{
    return &spooler->batches[!spooler->filling];
}

/* ---- Backpressure ---- */

static void set_all_paused(struct spooler *spooler, bool paused)
{
    if (spooler->all_paused == paused)
        return;
    spooler->all_paused = paused;
    for (struct client *client = TAILQ_FIRST(&spooler->clients); client;
         client = TAILQ_NEXT(client, in_spooler)) {
        if (paused)
            lull_pause(client->channel);
        else
            lull_resume(client->channel);
    }
}

static void pause_if_behind(struct spooler *spooler, lull_channel *channel)
{
    size_t waiting_bytes = filling_batch(spooler)->lines.size;
    if (waiting_bytes >= PAUSE_ALL_BYTES)
        set_all_paused(spooler, true);
    else if (waiting_bytes >= PAUSE_SENDER_BYTES)
        lull_pause(channel);
}

/* ---- Batches ---- */

static void join_batch(struct spooler *spooler, struct client *client)
{
    struct sender *sender = &client->senders[spooler->filling];
    if (sender->messages++ > 0)
        return;
    sender->channel = client->channel;
    LIST_INSERT_HEAD(&filling_batch(spooler)->senders, sender, in_batch);
    lull_owe(client->channel);

    /* Channels are resumed in this order, so busy ones cannot keep the rest out of every batch. */
    TAILQ_REMOVE(&spooler->clients, client, in_spooler);
    TAILQ_INSERT_TAIL(&spooler->clients, client, in_spooler);
}

static void leave_batch(struct sender *sender)
{
    if (sender->messages > 0)
        LIST_REMOVE(sender, in_batch);
    sender->messages = 0;
}

static void acknowledge(lull_channel *channel, size_t messages)
{
    if (lull_expects_reply(lull_loop_service(lull_channel_loop(channel))))
        while (messages-- > 0)
            lull_write(channel, "ok\n", 3);
    lull_repay(channel);
    lull_resume(channel);
}

/* Resumes channels, so the filling batch must be empty before control returns to the loop. */
static void finish_batch(struct spooler *spooler, struct batch *batch, bool stored)
{
    set_all_paused(spooler, false);
    for (struct sender *sender; (sender = LIST_FIRST(&batch->senders)); leave_batch(sender)) {
        if (stored)
            acknowledge(sender->channel, sender->messages);
        else
            lull_abort(sender->channel);
    }
    spool_lines_clear(&batch->lines);
}

/* On an offload thread. */
static void write_batch(void *arg)
{
    struct spooler *spooler = arg;
    struct spool_file *file = lull_service_state(lull_loop_service(spooler->loop));
    struct batch *batch = writing_batch(spooler);
    batch->result = spool_file_append(file, batch->lines.data, batch->lines.size);
}

static void start_writing(void *arg);

static void on_written(void *arg)
{
    struct spooler *spooler = arg;
    bool stored = writing_batch(spooler)->result == 0;
    finish_batch(spooler, writing_batch(spooler), stored);
    if (!stored) /* What came next would stand in the file behind a gap. */
        finish_batch(spooler, filling_batch(spooler), false);
    start_writing(spooler);
}

static void start_writing(void *arg)
{
    struct spooler *spooler = arg;
    spooler->busy = false;
    if (filling_batch(spooler)->lines.size == 0)
        return;

    spooler->filling = !spooler->filling;
    int result = lull_offload(spooler->loop, write_batch, on_written, spooler);
    if (result >= 0) {
        spooler->busy = true;
        return;
    }
    if (result != -ESHUTDOWN) /* The cut is reported already. */
        lull_log(lull_loop_service(spooler->loop), LULL_ERROR, "cannot store messages: %s",
                 strerror(-result));
    finish_batch(spooler, writing_batch(spooler), false);
}

static void request_write(struct spooler *spooler)
{
    if (spooler->busy)
        return;
    spooler->busy = true;
    /* As a task, so that the batch takes in whatever else has arrived. */
    if (lull_post(spooler->loop, start_writing, spooler) < 0)
        start_writing(spooler);
}

/* ---- The module ---- */

static void on_open(lull_channel *channel)
{
    struct spooler *spooler = spooler_of(channel);
    struct client *client = lull_channel_state(channel);
    client->channel = channel;
    TAILQ_INSERT_TAIL(&spooler->clients, client, in_spooler);
    if (spooler->all_paused)
        lull_pause(channel);
}

static void on_message(lull_channel *channel, const void *data, size_t size)
{
    struct spooler *spooler = spooler_of(channel);
    if (spool_lines_add(&filling_batch(spooler)->lines, data, size) < 0) {
        char peer[LULL_PEER_SIZE];
        lull_log(lull_loop_service(spooler->loop), LULL_WARNING, "closing %s: out of memory",
                 lull_peer(channel, peer));
        lull_abort(channel);
        return;
    }
    join_batch(spooler, lull_channel_state(channel));
    pause_if_behind(spooler, channel);
    request_write(spooler);
}

static void on_close(lull_channel *channel, enum lull_reason reason)
{
    (void)reason;
    struct client *client = lull_channel_state(channel);
    leave_batch(&client->senders[0]);
    leave_batch(&client->senders[1]);
    TAILQ_REMOVE(&spooler_of(channel)->clients, client, in_spooler);
}

static int on_start(lull_service *service)
{
    return spool_file_open(lull_service_state(service), service,
                           lull_setting_text(service, "path"));
}

static void on_reload(lull_service *service)
{
    spool_file_reopen(lull_service_state(service));
}

static void on_stop(lull_service *service)
{
    spool_file_close(lull_service_state(service));
}

static void on_loop_start(lull_loop *loop)
{
    struct spooler *spooler = lull_loop_state(loop);
    spooler->loop = loop;
    TAILQ_INIT(&spooler->clients);
}

/* A channel that owes nothing has no state. */
static int on_save(lull_channel *channel)
{
    (void)channel;
    return 0;
}

static int on_restore(lull_channel *channel, const void *data, size_t size)
{
    (void)data;
    if (size > 0)
        return -EBADMSG;
    on_open(channel);
    return 0;
}

const struct lull_module spool_module = {
    .version = LULL_VERSION,
    .name = "spool",
    .flags = LULL_FRAMED,
    .service_size = sizeof(struct spool_file),
    .loop_size = sizeof(struct spooler),
    .channel_size = sizeof(struct client),
    .settings = (const struct lull_setting[]){{.key = "path", .type = LULL_TEXT}, {0}},
    .on_start = on_start,
    .on_reload = on_reload,
    .on_stop = on_stop,
    .on_loop_start = on_loop_start,
    .on_open = on_open,
    .on_message = on_message,
    .on_close = on_close,
    .on_save = on_save,
    .on_restore = on_restore,
};
