/* A key-value cache for lulld. Lines: "set KEY VALUE", "get KEY" and "dump". */
#include <ctype.h>
#include <errno.h>
#include <lull.h>
#include <pthread.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>

enum { SLOTS = 1024, SWEEPS_TO_LIVE = 10 };

struct entry {
    char key[64], value[256];
    int sweeps_left; /* 0: the slot is free. */
};

struct dump {
    const char *path, *answer;
    struct entry entries[SLOTS];
};

static pthread_mutex_t lock = PTHREAD_MUTEX_INITIALIZER; /* Every loop uses the entries. */

static void say(lull_channel *channel, const char *line)
{
    lull_send(channel, line, strlen(line));
}

static void sweep(void *entries)
{
    pthread_mutex_lock(&lock);
    for (struct entry *entry = entries, *end = entry + SLOTS; entry < end; entry++)
        entry->sweeps_left -= entry->sweeps_left > 0;
    pthread_mutex_unlock(&lock);
}

static void write_dump(void *arg) /* On an offload thread, so it may block. */
{
    struct dump *dump = arg;
    FILE *file = fopen(dump->path, "we");
    bool written = file != NULL;
    for (struct entry *entry = dump->entries; written && entry < dump->entries + SLOTS; entry++)
        if (entry->sweeps_left > 0)
            written = fprintf(file, "%s %s\n", entry->key, entry->value) > 0;
    dump->answer = file && fclose(file) == 0 && written ? "ok" : "error: cannot write";
}

static void on_dumped(lull_channel *channel, void *dump) /* Back on the channel's loop. */
{
    if (channel) {
        say(channel, ((struct dump *)dump)->answer);
        lull_resume(channel);
    }
    free(dump);
}

static void begin_dump(lull_channel *channel, lull_service *service)
{
    struct dump *dump = malloc(sizeof *dump);
    if (dump) {
        dump->path = lull_setting_text(service, "dump_file");
        memcpy(dump->entries, lull_service_state(service), sizeof dump->entries);
    }
    if (dump && lull_offload_for(channel, write_dump, on_dumped, dump) == 0) {
        lull_pause(channel); /* So that the answers keep the order of the requests. */
    } else {
        free(dump);
        say(channel, "error: busy");
    }
}

static void on_message(lull_channel *channel, const void *data, size_t size)
{
    lull_service *service = lull_loop_service(lull_channel_loop(channel));
    struct entry given = {.sweeps_left = SWEEPS_TO_LIVE}, *entry = lull_service_state(service);
    char line[400], verb[8];
    snprintf(line, sizeof line, "%.*s", (int)size, (const char *)data);
    int key_end = 0, value_end = 0;
    int words =
        sscanf(line, "%7s %63s%n %255[^\n]%n", verb, given.key, &key_end, given.value, &value_end);
    if (words == 3 && (!isspace((unsigned char)line[key_end]) || (size_t)value_end < size)) {
        say(channel, "error: a key has at most 63 bytes, and a value 255");
        return;
    }

    size_t slot = 0; /* A key evicts any other that has the same slot. */
    for (const char *at = given.key; *at; at++)
        slot = (slot * 31 + (unsigned char)*at) % SLOTS;
    entry += slot;

    pthread_mutex_lock(&lock);
    if (words == 3 && strcmp(verb, "set") == 0) {
        *entry = given;
        say(channel, "ok");
    } else if (words == 2 && strcmp(verb, "get") == 0) {
        bool found = entry->sweeps_left > 0 && strcmp(entry->key, given.key) == 0;
        say(channel, found ? entry->value : "(none)");
    } else if (words == 1 && strcmp(verb, "dump") == 0) {
        begin_dump(channel, service);
    } else {
        say(channel, "error: use set KEY VALUE, get KEY or dump");
    }
    pthread_mutex_unlock(&lock);
}

static void on_loop_start(lull_loop *loop)
{
    lull_service *service = lull_loop_service(loop);
    uint64_t period_ms = (uint64_t)lull_setting_number(service, "lifetime") / SWEEPS_TO_LIVE;
    if (loop == lull_service_loop(service, 0))
        lull_schedule(loop, period_ms, LULL_REPEAT, sweep, lull_service_state(service));
}

static void on_drain(lull_channel *channel)
{
    say(channel, "goodbye");
}

static int on_save_service(lull_service *service)
{
    return lull_save_service(service, lull_service_state(service), SLOTS * sizeof(struct entry));
}

static int on_restore_service(lull_service *service, const void *data, size_t size)
{
    if (size != SLOTS * sizeof(struct entry)) /* It is from a build with other entries. */
        return -EBADMSG;
    memcpy(lull_service_state(service), data, size);
    return 0;
}

static int on_save(lull_channel *channel) /* A channel has no state of its own. */
{
    (void)channel;
    return 0;
}

static int on_restore(lull_channel *channel, const void *data, size_t size)
{
    (void)channel, (void)data, (void)size;
    return 0;
}

static const struct lull_setting settings[] = {
    {.key = "dump_file", .type = LULL_TEXT},
    {.key = "lifetime", .type = LULL_DURATION, .fallback = "10m", .min = 100, .max = 86400000},
    {0},
};

const struct lull_module lull_module = {
    .version = LULL_VERSION,
    .name = "kv",
    .flags = LULL_FRAMED,
    .service_size = SLOTS * sizeof(struct entry),
    .settings = settings,
    .on_loop_start = on_loop_start,
    .on_message = on_message,
    .on_drain = on_drain,
    .on_save = on_save,
    .on_restore = on_restore,
    .on_save_service = on_save_service,
    .on_restore_service = on_restore_service,
};
