/*
 * The spool handler: appends each message to a file as one line, and answers once it is on disk.
 *
 * Each loop has at most one batch being written, off the loop, while the next one fills. So one
 * sync covers many messages, and a channel's messages and answers keep their order. A channel owes
 * a reply for each batch that it has messages in, even in a one-way service, so that neither the
 * drain nor a hand-over gets ahead of the disk.
 */
#include <errno.h>
#include <stdlib.h>
#include <string.h>

#include "handlers/spool_file.h"

enum {
    BATCH_BYTES_ENOUGH = 1024 * 1024,   /* Channels are paused here, */
    BATCH_BYTES_MAX = 64 * 1024 * 1024, /* but each may have one more message in hand. */
};

/* One channel's messages in one batch. */
struct sender {
    struct sender *next;
    lull_ref *ref;
    size_t messages;
};

struct batch {
    char *lines;
    size_t size, capacity;
    struct sender *senders;
    int result;
};

struct spooler {
    lull_loop *loop;
    struct batch filling, writing;
    uint64_t filling_number;
    bool busy; /* A write is under way, or a task will start one. */
};

struct client {
    struct sender *sender; /* Valid while its batch is the one that is filling. */
    uint64_t batch_number;
};

static struct spool_file *file_of(lull_loop *loop)
{
    return lull_service_state(lull_loop_service(loop));
}

static void answer(lull_channel *channel, size_t messages, bool stored)
{
    if (!stored) {
        lull_abort(channel);
        return;
    }
    if (lull_expects_reply(lull_loop_service(lull_channel_loop(channel))))
        while (messages-- > 0)
            lull_write(channel, "ok\n", 3);
    lull_repay(channel);
    lull_resume(channel);
}

static void finish_batch(struct batch *batch, bool stored)
{
    for (struct sender *sender; (sender = batch->senders); free(sender)) {
        batch->senders = sender->next;
        lull_channel *channel = lull_ref_channel(sender->ref);
        if (channel)
            answer(channel, sender->messages, stored);
        lull_ref_free(sender->ref);
    }
    free(batch->lines);
    *batch = (struct batch){0};
}

static void write_batch(void *arg)
{
    struct spooler *spooler = arg;
    struct batch *batch = &spooler->writing;
    batch->result = spool_file_append(file_of(spooler->loop), batch->lines, batch->size);
}

static void start_writing(void *arg);

static void on_written(void *arg)
{
    struct spooler *spooler = arg;
    bool stored = spooler->writing.result == 0;
    finish_batch(&spooler->writing, stored);
    if (!stored) /* What came next would stand in the file behind a gap. */
        finish_batch(&spooler->filling, false);
    start_writing(spooler);
}

static void start_writing(void *arg)
{
    struct spooler *spooler = arg;
    spooler->writing = spooler->filling;
    spooler->filling = (struct batch){0};
    spooler->filling_number++;
    spooler->busy = false;

    int result = -ENODATA;
    if (spooler->writing.senders) {
        result = lull_offload(spooler->loop, write_batch, on_written, spooler);
        if (result < 0 && result != -ESHUTDOWN) /* The cut is reported already. */
            lull_log(lull_loop_service(spooler->loop), LULL_ERROR, "cannot store messages: %s",
                     strerror(-result));
    }
    if (result < 0)
        finish_batch(&spooler->writing, false);
    else
        spooler->busy = true;
}

static int reserve(struct batch *batch, size_t size)
{
    if (batch->size > 0 && batch->size + size > BATCH_BYTES_MAX)
        return -ENOBUFS;
    if (size <= batch->capacity - batch->size)
        return 0;
    size_t capacity = 2 * batch->size + size;
    char *lines = realloc(batch->lines, capacity);
    if (!lines)
        return -ENOMEM;
    batch->lines = lines;
    batch->capacity = capacity;
    return 0;
}

static void add_line(struct batch *batch, const char *message, size_t size)
{
    static const char escapes[256] = {['\\'] = '\\', ['\n'] = 'n', ['\r'] = 'r', ['\0'] = '0'};
    char *out = batch->lines + batch->size;
    for (size_t i = 0; i < size; i++) {
        char escape = escapes[(unsigned char)message[i]];
        if (escape) {
            *out++ = '\\';
            *out++ = escape;
        } else {
            *out++ = message[i];
        }
    }
    *out++ = '\n';
    batch->size = (size_t)(out - batch->lines);
}

static int join_batch(struct spooler *spooler, lull_channel *channel)
{
    struct client *client = lull_channel_state(channel);
    if (!client->sender || client->batch_number != spooler->filling_number) {
        struct sender *sender = malloc(sizeof *sender);
        if (!sender)
            return -ENOMEM;
        *sender = (struct sender){.next = spooler->filling.senders, .ref = lull_ref_new(channel)};
        spooler->filling.senders = sender;
        *client = (struct client){sender, spooler->filling_number};
        lull_owe(channel);
    }
    client->sender->messages++;
    return 0;
}

static void on_message(lull_channel *channel, const void *data, size_t size)
{
    lull_loop *loop = lull_channel_loop(channel);
    struct spooler *spooler = lull_loop_state(loop);
    int result = reserve(&spooler->filling, 2 * size + 1);
    if (result == 0)
        result = join_batch(spooler, channel);
    if (result < 0) {
        char peer[LULL_PEER_SIZE];
        lull_log(lull_loop_service(loop), LULL_WARNING, "closing %s: %s", lull_peer(channel, peer),
                 result == -ENOBUFS ? "64 MiB of messages wait for the disk" : "out of memory");
        lull_abort(channel);
        return;
    }
    add_line(&spooler->filling, data, size);
    if (spooler->filling.size >= BATCH_BYTES_ENOUGH)
        lull_pause(channel);

    if (spooler->busy)
        return;
    spooler->busy = true;
    /* As a task, so that the batch takes in whatever else has arrived. */
    if (lull_post(loop, start_writing, spooler) < 0)
        start_writing(spooler);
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
    ((struct spooler *)lull_loop_state(loop))->loop = loop;
}

/* A channel that owes nothing has no state. */
static int on_save(lull_channel *channel)
{
    (void)channel;
    return 0;
}

static int on_restore(lull_channel *channel, const void *data, size_t size)
{
    (void)channel, (void)data;
    return size == 0 ? 0 : -EBADMSG;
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
    .on_message = on_message,
    .on_save = on_save,
    .on_restore = on_restore,
};
