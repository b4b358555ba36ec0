/*
 * Each reader of the process state takes just what its format allows, acts on what that says, and
 * leaks no descriptor. The first byte picks the reader.
 */
#include "handover/process_state.h"

#include <errno.h>
#include <fcntl.h>
#include <unistd.h>

#include "fuzz.h"
#include "module/modules.h"
#include "service/stats.h"

enum { LISTENER_ID = 7, COUNTERS_MAX = 256 };

/* ---- The format once more, sharing no code with the readers ---- */

static bool take_number(struct bytes *input, uint64_t limit, uint64_t *number)
{
    if (input->size < sizeof *number)
        return false;
    *number = 0;
    for (size_t i = 0; i < sizeof *number; i++)
        *number |= (uint64_t)take_byte(input) << (8 * i);
    return *number <= limit;
}

static bool take_bytes(struct bytes *input, struct bytes *taken)
{
    uint64_t size;
    if (!take_number(input, UINT64_MAX, &size) || size > input->size)
        return false;
    *taken = (struct bytes){input->data, size};
    *input = (struct bytes){input->data + size, input->size - size};
    return true;
}

static bool take_text(struct bytes *input, size_t room, struct bytes *text)
{
    return take_bytes(input, text) && text->size < room && !memchr(text->data, '\0', text->size);
}

static bool is(struct bytes bytes, const char *text)
{
    return bytes_equal(bytes, (struct bytes){text, strlen(text)});
}

/* ---- What the readers act on ---- */

/* The default config's, which is named "echo". */
static struct service *the_service(void)
{
    static struct service *service;
    static struct config *config;
    if (!service) {
        int result = config_load(NULL, NULL, modules_find, &(struct buffer){0}, &config);
        assert(result == 0);
        result = service_create(modules_kind(config->services[0]), config->services[0], &service);
        assert(result == 0);
        service_commit(service, config->services[0]);
    }
    return service;
}

static int copy_of_listener(void)
{
    static int fd = -1;
    if (fd < 0) {
        struct sockaddr_in address = {.sin_family = AF_INET, .sin_addr = {htonl(INADDR_LOOPBACK)}};
        fd = socket(AF_INET, SOCK_STREAM | SOCK_CLOEXEC, 0);
        assert(fd >= 0);
        bool listens = bind(fd, (void *)&address, sizeof address) == 0 && listen(fd, 1) == 0;
        assert(listens);
    }
    return fcntl(fd, F_DUPFD_CLOEXEC, 0);
}

/* ---- The readers ---- */

static void check_listeners(struct bytes input, const struct buffer *records)
{
    size_t count = 0;
    uint64_t activated;
    bool valid = true;
    for (struct bytes name; valid && input.size > 0 && count < BATCH_FDS_MAX; count++)
        valid = take_number(&input, 1, &activated) && take_text(&input, SERVICE_NAME_SIZE, &name);

    /* With too few descriptors, the right number, and too many. */
    for (size_t given = count ? count - 1 : 0; given <= MIN(count + 1, BATCH_FDS_MAX); given++) {
        struct batch batch = {.fd_count = given};
        struct list inherited = LIST_INIT(inherited);
        buffer_append(&batch.records, buffer_data(records), buffer_size(records));
        for (size_t i = 0; i < given; i++)
            batch.fds[i] = copy_of_listener();
        struct batch sent = batch;

        int result = process_state_get_listeners(&batch, &inherited);
        if (given >= count)
            assert(result == (valid && input.size == 0 && given == count ? 0 : -EBADMSG));
        else
            assert(result == -EBADMSG);
        assert(result < 0 || list_is_empty(&inherited) == (given == 0));
        listeners_free(&inherited);
        batch_discard(&batch);
        for (size_t i = 0; i < given; i++)
            assert(fcntl(sent.fds[i], F_GETFD) < 0);
    }
}

static void check_drained(struct bytes input, const struct buffer *records)
{
    uint64_t sender = 0;
    bool valid = take_number(&input, INT32_MAX, &sender), named = false;
    for (struct bytes service, upstream; valid && input.size > 0;) {
        valid = take_text(&input, SERVICE_NAME_SIZE, &service) &&
                take_text(&input, TARGET_TEXT_SIZE, &upstream);
        named |= valid && is(service, "echo") && is(upstream, "");
    }

    pid_t pid = -1;
    struct drained drained = {0};
    int result = process_state_get(records, &pid, &drained);
    assert(result == (valid ? 0 : -EBADMSG) && pid == (valid ? (pid_t)sender : -1));
    assert(drained_has_service(&drained, "echo") == (valid && named));
    buffer_free(&drained.records);
}

static void check_offer(struct bytes input, const struct buffer *records)
{
    struct service *service = the_service();
    char ours[BATCH_PROTOCOL_SIZE];
    struct bytes ids = {0};
    bool valid = take_bytes(&input, &ids), kept = false, movable = false;
    for (uint64_t id; take_number(&ids, UINT64_MAX, &id);)
        kept |= id == LISTENER_ID;
    valid &= ids.size == 0;
    for (struct bytes name, theirs; valid && input.size > 0;) {
        valid = take_text(&input, SERVICE_NAME_SIZE, &name) &&
                take_text(&input, BATCH_PROTOCOL_SIZE, &theirs);
        if (valid && is(name, "echo"))
            movable = is(theirs, batch_protocol(service->origin, ours));
    }

    struct list listeners = LIST_INIT(listeners);
    listeners_add(&listeners, copy_of_listener(), NULL);
    listener_of(listeners.next)->id = LISTENER_ID;
    int result = process_state_get_offer(records, &listeners);
    assert(result == (valid ? 0 : -EBADMSG));
    assert(!valid || (service->movable == movable && list_is_empty(&listeners) == !kept));
    listeners_free(&listeners);
}

static void check_counts(struct bytes input, const struct buffer *records)
{
    struct totals expected = stats_of_name(the_service()->name);
    bool valid = true;
    while (valid && input.size > 0) {
        struct totals sum = expected;
        struct bytes name;
        uint64_t count, value;
        valid = take_text(&input, SERVICE_NAME_SIZE, &name) &&
                take_number(&input, COUNTERS_MAX, &count);
        for (size_t i = 0; valid && i < count; i++)
            if ((valid = take_number(&input, UINT64_MAX, &value)) && i < COUNTERS)
                sum.values[i] += value;
        if (valid && is(name, "echo"))
            expected = sum;
    }

    int result = process_state_get_counts(records);
    struct totals totals = stats_of_name(the_service()->name);
    assert(result == (valid ? 0 : -EBADMSG) && memcmp(&totals, &expected, sizeof totals) == 0);
}

static void check(struct bytes input)
{
    static void (*const checks[])(struct bytes, const struct buffer *) = {
        check_listeners, check_drained, check_offer, check_counts};
    size_t choice = take_byte(&input) % COUNT_OF(checks);
    struct buffer records = {0};
    buffer_append(&records, input.data, input.size);
    checks[choice](input, &records);
    buffer_free(&records);
}
