/*
 * The ledger's module. It appends "CLIENT NUMBER" to `path` for each request that it runs.
 *
 * A request is "CLIENT NUMBER REPLY_BYTES DELAY_MS PADDING". With a delay of 0 it is answered at
 * once, with 1 from a posted task, and with more after offloaded work. The reply is numbered from
 * the channel's own count, so a client notices state that a hand-over lost.
 */
#include <fcntl.h>

#include "../modules/common.h"

enum { HEAD_SIZE = 64, FILLER_PERIOD = 89 };

struct request {
    long client, number, reply_bytes, delay_ms;
};

struct desk {
    long answered;
    struct request request;
};

static int on_start(lull_service *service)
{
    int *journal = lull_service_state(service);
    *journal =
        open(lull_setting_text(service, "path"), O_WRONLY | O_CREAT | O_APPEND | O_CLOEXEC, 0600);
    return *journal < 0 ? -errno : 0;
}

static void on_stop(lull_service *service)
{
    close(*(int *)lull_service_state(service));
}

static struct request parse(const void *data, size_t size)
{
    char head[HEAD_SIZE] = "", *rest = head;
    memcpy(head, data, size < HEAD_SIZE ? size : HEAD_SIZE - 1);
    struct request request;
    request.client = strtol(rest, &rest, 10);
    request.number = strtol(rest, &rest, 10);
    request.reply_bytes = strtol(rest, &rest, 10);
    request.delay_ms = strtol(rest, &rest, 10);
    return request;
}

static void answer(lull_channel *channel)
{
    struct desk *desk = lull_channel_state(channel);
    char *text = malloc(HEAD_SIZE + (size_t)desk->request.reply_bytes);
    if (!text)
        abort();
    int size = snprintf(text, HEAD_SIZE, "%ld %ld ", desk->request.client, desk->answered++);
    for (long i = 0; i < desk->request.reply_bytes; i++)
        text[size++] = (char)('!' + i % FILLER_PERIOD);
    lull_send(channel, text, (size_t)size);
    free(text);
}

static void answer_late(lull_channel *channel, void *unused)
{
    (void)unused;
    if (!channel)
        return;
    answer(channel);
    lull_repay(channel);
    lull_resume(channel);
}

static void on_message(lull_channel *channel, const void *data, size_t size)
{
    struct desk *desk = lull_channel_state(channel);
    desk->request = parse(data, size);
    char entry[HEAD_SIZE];
    int length =
        snprintf(entry, sizeof entry, "%ld %ld\n", desk->request.client, desk->request.number);
    if (write(*(int *)lull_service_state(service_of(channel)), entry, (size_t)length) != length)
        abort();

    if (desk->request.delay_ms == 0) {
        answer(channel);
        return;
    }
    lull_pause(channel);
    lull_owe(channel);
    if (desk->request.delay_ms == 1) {
        lull_ref *ref = lull_ref_new(channel);
        lull_ref_post(ref, answer_late, NULL);
        lull_ref_free(ref);
    } else {
        lull_offload_for(channel, sleep_for, answer_late, number_as_arg(desk->request.delay_ms));
    }
}

static int on_save(lull_channel *channel)
{
    return lull_save(channel, lull_channel_state(channel), sizeof(struct desk));
}

static int on_restore(lull_channel *channel, const void *data, size_t size)
{
    if (size != sizeof(struct desk))
        return -EINVAL;
    memcpy(lull_channel_state(channel), data, size);
    return 0;
}

const struct lull_module lull_module = {
    .version = LULL_VERSION,
    .name = "clerk",
    .flags = LULL_FRAMED,
    .service_size = sizeof(int),
    .channel_size = sizeof(struct desk),
    .settings = (const struct lull_setting[]){{"path", LULL_TEXT, NULL, 0, 0}, {0}},
    .on_start = on_start,
    .on_stop = on_stop,
    .on_message = on_message,
    .on_save = on_save,
    .on_restore = on_restore,
};
